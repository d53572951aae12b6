//! Everything about the selected call, and its two forms: a summary under the timeline, and the full list.

use super::canvas::wrap;
use crate::arguments::{Decoded, Shown};
use crate::explain;
use crate::follow::{Awaited, Seen, Work};
use crate::index::graphs::GraphAt;
use crate::index::lanes::{LaneId, Span};
use crate::phrase::{Phrase, Tone};
use crate::source::Source;
use crate::units;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{ProcessId, Seq};

const MAX_LINES: usize = 2000;
const MAX_LISTED_WORK: usize = 200;
const LABEL_WIDTH: usize = 10;

/// A handle or an allocation that a call names.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub name: String,
    pub created_by: Seq,
}

pub struct Details {
    pub seq: Seq,
    pub process: ProcessId,
    pub decoded: Decoded,
    /// The call's own, and then one for each piece of its work.
    pub spans: Vec<(LaneId, Span)>,
    pub work: Vec<Work>,
    pub awaited: Vec<Awaited>,
    pub objects: Vec<Object>,
    /// The graph that it launches or builds.
    pub graph: Option<GraphAt>,
    setting: Phrase,
}

fn labelled(label: &str, text: Phrase) -> Phrase {
    Phrase::of(Tone::Faint, format!("{label:LABEL_WIDTH$}")).then(text)
}

fn interval(start_ns: u64, duration_ns: u64) -> Phrase {
    let took = Phrase::of(Tone::Number, units::duration(duration_ns));
    took.and(Tone::Faint, " at ").and(Tone::Plain, units::moment(start_ns, (duration_ns / 100).clamp(1, 1000)))
}

impl Details {
    pub fn of(seen: &Seen) -> Self {
        let (call, decoded) = (&seen.call, Decoded::of(seen));
        let (mut spans, mut objects) = (Vec::new(), Vec::new());
        Span::of_call(seen, &Default::default(), |id, span| spans.push((id, span)));
        decoded.mentions(|name, created_by| {
            let object = Object { name: name.into(), created_by };
            objects.extend((!objects.contains(&object)).then_some(object));
            objects.len() == MAX_LISTED_WORK
        });
        let graph = seen.steps.iter().find_map(|step| match step.action {
            Action::LaunchesGraph { exec: handle }
            | Action::Instantiates { exec: handle, .. }
            | Action::Updates { exec: handle, .. }
            | Action::EndsCapture { graph: handle } => Some(GraphAt { handle, seq: call.seq }),
            _ => None,
        });
        let time = match call.duration_ns() {
            Some(duration_ns) => interval(call.start_ns, duration_ns),
            None => Phrase::of(Tone::Warning, "has not returned")
                .and(Tone::Faint, " since ")
                .and(Tone::Plain, units::moment(call.start_ns, 1000)),
        };
        let setting = time.and(Tone::Faint, " on ").and(Tone::Plain, seen.source.thread_label(call.thread));
        let setting = setting.and(Tone::Faint, " from ").and(Tone::Plain, seen.source.caller(call.caller));
        let (work, awaited) = (seen.work.to_vec(), seen.awaited.to_vec());
        Self { seq: call.seq, process: seen.process_id, decoded, spans, work, awaited, objects, graph, setting }
    }

    pub fn span(&self, work: Option<u32>) -> &(LaneId, Span) {
        self.spans.get(work.map_or(0, |index| index as usize + 1)).unwrap_or(&self.spans[0])
    }

    pub fn title(&self, source: &Source, work: Option<u32>) -> Phrase {
        let call = Phrase::of(Tone::Faint, format!("#{} ", self.seq)).and(self.decoded.name_tone(), &self.decoded.name);
        match work.and_then(|index| self.work.get(index as usize)) {
            Some(work) => {
                Phrase::of(Tone::Kernel, work.subject.short_name(source)).and(Tone::Faint, ", queued by ").then(call)
            }
            None => call.then(self.decoded.outcome()),
        }
    }

    fn work_line(&self, source: &Source, work: &Work) -> Phrase {
        let mut line = match &work.ran_ns {
            Some(ran) => interval(ran.start, ran.end - ran.start),
            None => Phrase::of(Tone::Warning, "queued; no device time"),
        };
        line = line.and(Tone::Faint, " in ").and(Tone::Object, work.stream.to_string()).and(Tone::Faint, ": ");
        line.push(Tone::Kernel, work.subject.name(source));
        if work.bytes > 0 {
            let rate = work.duration_ns().map(|ns| format!(" at {}", units::bandwidth(work.bytes, ns)));
            line.push(Tone::Plain, format!(", {}{}", units::size(work.bytes), rate.unwrap_or_default()));
        }
        labelled("device", line)
    }

    fn context(&self, source: &Source, work: Option<u32>, listed: usize) -> Vec<Phrase> {
        let mut lines: Vec<_> = explain::of_call(&self.decoded)
            .map(|meaning| labelled("meaning", Phrase::of(Tone::Warning, meaning)))
            .into_iter()
            .collect();
        lines.push(labelled("host", self.setting.clone()));
        match work.and_then(|index| self.work.get(index as usize)) {
            Some(work) => {
                let delay =
                    work.ran_ns.as_ref().map(|ran| units::duration(ran.start.saturating_sub(self.spans[0].1.start_ns)));
                let delay = delay.map(|delay| format!(", {delay} after the call began")).unwrap_or_default();
                lines.insert(0, self.work_line(source, work).and(Tone::Faint, delay));
            }
            None if self.work.len() > listed => {
                let total = self.work.iter().filter_map(Work::duration_ns).reduce(u64::saturating_add);
                let total = total.map_or("no device time".into(), |total| format!("{} in all", units::duration(total)));
                lines
                    .push(labelled("device", format!("{} kernels, copies and fills; {total}", self.work.len()).into()));
            }
            None => lines.extend(self.work.iter().map(|work| self.work_line(source, work))),
        }
        lines.extend(self.awaited.iter().take(listed).map(|awaited| labelled("waits for", awaited.phrase(source))));
        lines
    }

    pub fn summary(&self, source: &Source, work: Option<u32>, width: i64) -> Vec<Phrase> {
        let mut lines = self.context(source, work, 2);
        lines.extend(wrap(&labelled("call", self.decoded.invocation()), width, LABEL_WIDTH));
        lines
    }

    pub fn full(&self, source: &Source, width: i64) -> Vec<Phrase> {
        let context = self.context(source, None, MAX_LISTED_WORK);
        let mut lines: Vec<_> = context.iter().flat_map(|line| wrap(line, width, LABEL_WIDTH)).collect();
        let args = self.decoded.args.iter().map(|(name, value)| (name.clone(), value)).collect();
        add_members(&mut lines, args, 0, width);
        lines
    }
}

/// A value stays on one line if it fits, and is opened if not.
fn add_members(lines: &mut Vec<Phrase>, members: Vec<(String, &Shown)>, indent: usize, width: i64) {
    let name_width = members.iter().map(|(name, _)| name.len()).max().unwrap_or(0).clamp(LABEL_WIDTH - 1, 24);
    for (name, value) in members.into_iter().take(MAX_LINES.saturating_sub(lines.len())) {
        let label = Phrase::of(Tone::Faint, format!("{:indent$}{name:name_width$} ", ""));
        let (line, children) = (label.clone().then(value.phrase()), value.children());
        if children.is_empty() || line.width() as i64 <= width && !matches!(value, Shown::KernelArgs(_)) {
            lines.extend(wrap(&line, width, indent + name_width + 1));
        } else {
            lines.push(label);
            add_members(lines, children, indent + 2, width);
        }
    }
}
