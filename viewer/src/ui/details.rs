//! Everything about the selected call, and its two forms: a summary under the timeline, and the full list.

use super::canvas::wrap;
use crate::index::findings::Involvement;
use crate::index::graphs::GraphAt;
use crate::index::inside::{Stretch, WorkInside};
use crate::index::{Progress, Snapshot};
use hiptape_analysis::arguments::{Decoded, Shown};
use hiptape_analysis::doctor::{Finding, Severity, frame_text};
use hiptape_analysis::explain;
use hiptape_analysis::follow::{Numbered, Predecessor, Seen, Work};
use hiptape_analysis::lanes::{LaneId, OPEN, Span};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::ranges::{Range, RangeLevel};
use hiptape_analysis::source::Source;
use hiptape_analysis::tables::Names;
use hiptape_analysis::units;
use hiptape_formats::api::Library;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::whereabouts::Whereabouts;
use std::sync::Arc;

const MAX_LINES: usize = 2000;
const MAX_LINE: usize = 4000;
const MAX_LISTED_WORK: usize = 200;
pub const LABEL_WIDTH: usize = 10;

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
    /// The call's own, and then one for each piece of its work, or that of its range.
    pub spans: Vec<(LaneId, Span)>,
    pub work: Vec<Work>,
    pub awaited: Vec<Predecessor>,
    pub objects: Vec<Object>,
    /// The graph that it launches or builds.
    pub graph: Option<GraphAt>,
    /// The range that it begins or ends.
    pub range: Option<Range>,
    /// Those that it has a part in, each with the index of its work that runs it.
    collectives: Vec<(Option<u32>, Numbered)>,
    /// It is RCCL's own launch of those.
    is_carrier: bool,
    setting: Phrase,
    /// The call's own, and then that of each piece of its work.
    places: Vec<Whereabouts>,
    stack: Vec<String>,
    /// What its range, or the calls that it encloses, queued.
    inside: WorkInside,
    names: Arc<Names>,
    findings: Vec<(Involvement, Finding)>,
}

pub fn labelled(label: &str, text: Phrase) -> Phrase {
    Phrase::of(Tone::Faint, format!("{label:LABEL_WIDTH$}")).then(text)
}

fn interval(start_ns: u64, duration_ns: u64) -> Phrase {
    let took = Phrase::of(Tone::Number, units::duration(duration_ns));
    took.and(Tone::Faint, " at ").and(Tone::Plain, units::moment(start_ns, (duration_ns / 100).clamp(1, 1000)))
}

impl Details {
    pub fn read(snapshot: &Snapshot, seq: Seq, progress: &Progress) -> Option<Self> {
        let (mut details, stretch) = snapshot.read_call(seq, progress, |seen| {
            let details = Self::of(seen, snapshot);
            let stretch = match &details.range {
                Some(range) => range.end_ns.map(|end_ns| Stretch { thread: range.thread, first: range.began, end_ns }),
                None => (seen.function.library != Library::Hip).then(|| Stretch::of_call(seen)),
            };
            (details, stretch)
        })?;
        details.inside = stretch.and_then(|stretch| snapshot.work_inside(stretch, progress)).unwrap_or_default();
        Some(details)
    }

    fn of(seen: &Seen, snapshot: &Snapshot) -> Self {
        let (call, decoded, findings) = (&seen.call, Decoded::of(seen), &snapshot.findings);
        let (mut spans, mut objects) = (Vec::new(), Vec::new());
        Span::of_call(seen, &Default::default(), |id, span| spans.push((id, span)));
        decoded.mentions(|name, created_by| {
            let object = Object { name: name.into(), created_by };
            objects.extend((!objects.contains(&object)).then_some(object));
            objects.len() == MAX_LISTED_WORK
        });
        let range = seen.process.ranges.changed_by(call.seq).cloned();
        spans.extend(range.iter().map(|range| Span::of_range(seen.process_id, range, call.seq)));
        let nodes = seen.work.iter().map(|work| Whereabouts::new(seen.frame_of(work), Vec::new()));
        let stack = seen.stack().and_then(|id| seen.source.trace.facts.stacks.get(&id));
        let time = match call.duration_ns() {
            Some(duration_ns) => interval(call.start_ns, duration_ns),
            None => Phrase::of(Tone::Warning, "has not returned")
                .and(Tone::Faint, " since ")
                .and(Tone::Plain, units::moment(call.start_ns, 1000)),
        };
        let setting = time.and(Tone::Faint, " on ").and(Tone::Plain, seen.source.thread_label(call.thread));
        let setting = setting.and(Tone::Faint, " from ").and(Tone::Plain, seen.source.caller(call.caller));
        let with_work = |numbered: &Numbered| {
            let carried = seen.exchanges.carried.iter().find(|(_, it)| it == numbered);
            (carried.map(|(work, _)| *work as u32), numbered.clone())
        };
        Self {
            seq: call.seq,
            process: seen.process_id,
            decoded,
            spans,
            work: seen.work.to_vec(),
            awaited: seen.awaited.to_vec(),
            objects,
            graph: GraphAt::of(seen),
            range,
            collectives: seen.exchanges.all().into_iter().map(with_work).collect(),
            is_carrier: seen.exchanges.launched.is_empty(),
            setting,
            inside: WorkInside::default(),
            names: snapshot.totals.names.clone(),
            places: [seen.whereabouts()].into_iter().chain(nodes).collect(),
            stack: stack.into_iter().flatten().map(frame_text).collect(),
            findings: findings
                .parts_of(call.seq)
                .iter()
                .map(|part| (*part, findings.list[part.finding].clone()))
                .collect(),
        }
    }

    pub fn span(&self, work: Option<u32>) -> &(LaneId, Span) {
        self.spans.get(work.map_or(0, |index| index as usize + 1)).unwrap_or(&self.spans[0])
    }

    /// Those of the call, or of one piece of its work.
    pub fn collectives(&self, work: Option<u32>) -> impl Iterator<Item = &Numbered> {
        self.collectives.iter().filter(move |(own, _)| work.is_none() || *own == work).map(|(_, numbered)| numbered)
    }

    /// Whether this call is stuck if that one's collective is.
    pub fn stands_for(&self, seq: Seq) -> bool {
        let is_waiting = self.spans[0].1.end_ns == OPEN && !self.awaited.is_empty();
        is_waiting || seq == self.seq || self.is_carrier && self.collectives(None).any(|it| it.request.seq == seq)
    }

    pub fn title(&self, source: &Source, work: Option<u32>) -> Phrase {
        if let Some(range) = work.and(self.range.as_ref()) {
            return Phrase::of(Tone::Faint, format!("{} ", range.kind())).and(Tone::Strong, &*range.name);
        }
        let call = Phrase::of(Tone::Faint, format!("#{} ", self.seq)).and(self.decoded.name_tone(), &self.decoded.name);
        match work.and_then(|index| self.work.get(index as usize)) {
            Some(work) => Phrase::of(Tone::Kernel, self.names.of(work.subject, source))
                .and(Tone::Faint, ", queued by ")
                .then(call),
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
        lines.extend(self.collectives(work).take(listed).map(|numbered| {
            labelled(
                "ranks",
                Phrase::of(Tone::Kernel, numbered.what()).and(Tone::Plain, format!("; {}", numbered.place())),
            )
        }));
        lines.push(labelled("host", self.setting.clone()));
        let place = self.places.get(work.map_or(0, |index| index as usize + 1)).and_then(Whereabouts::line);
        lines.extend(place.map(|line| labelled("line", Phrase::of(Tone::Text, line))));
        lines.extend(self.place_line());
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
        if self.range.is_none() {
            lines.extend(self.inside_lines(source, listed));
        }
        lines.extend(self.awaited.iter().take(listed).map(|awaited| labelled("waits for", awaited.phrase(source))));
        lines
    }

    fn place_line(&self) -> Option<Phrase> {
        let ranges = &self.places[0].ranges;
        (!ranges.is_empty()).then(|| labelled("in range", Phrase::of(Tone::Text, ranges.join(" › "))))
    }

    fn inside_lines(&self, source: &Source, listed: usize) -> Vec<Phrase> {
        let total = (!self.inside.is_empty()).then(|| labelled("device", self.inside.total()));
        total
            .into_iter()
            .chain(self.inside.longest(source, &self.names, listed).into_iter().map(|line| labelled("", line)))
            .collect()
    }

    fn range_line(&self, source: &Source, range: &Range) -> Phrase {
        let start = units::moment(range.start_ns, 1000);
        let (time, calls) = match range.duration_ns() {
            Some(duration_ns) => {
                (interval(range.start_ns, duration_ns), format!("from #{} to #{}", range.began, self.seq))
            }
            None if range.place == RangeLevel::Marker => (format!("at {start}").into(), format!("by #{}", range.began)),
            None => (
                Phrase::of(Tone::Warning, "open").and(Tone::Plain, format!(" since {start}")),
                format!("from #{}", range.began),
            ),
        };
        let thread = source.thread_label(range.thread);
        labelled("host", time.and(Tone::Faint, " on ").and(Tone::Plain, thread).and(Tone::Faint, format!(", {calls}")))
    }

    pub fn summary(&self, source: &Source, work: Option<u32>, width: i64) -> Vec<Phrase> {
        if let Some(range) = work.and(self.range.as_ref()) {
            return [self.range_line(source, range)]
                .into_iter()
                .chain(self.place_line())
                .chain(self.inside_lines(source, 4))
                .collect();
        }
        let grave = self.findings.first().filter(|(part, _)| part.severity != Severity::Note);
        let mut lines: Vec<_> =
            grave.iter().flat_map(|found| wrap(&headline(found), width, LABEL_WIDTH)).take(2).collect();
        lines.extend(self.context(source, work, 2));
        lines.extend(wrap(&labelled("call", self.names.shorten(&self.decoded.invocation())), width, LABEL_WIDTH));
        lines
    }

    pub fn full(&self, source: &Source, width: i64) -> Vec<Phrase> {
        let (mut lines, wrapped) = (Vec::new(), |line: Phrase| wrap(&line, width, LABEL_WIDTH));
        let told = |found: &(Involvement, Finding)| {
            let body = found.0.role.is_none().then(|| found.1.body(source)).into_iter().flatten();
            let body = body.flat_map(|line| {
                let indent = line.to_string().chars().take_while(|glyph| *glyph == ' ').count();
                wrap(&Phrase::from("  ").then(line), width, indent + 4)
            });
            wrap(&headline(found), width, 2).into_iter().chain(body).collect::<Vec<_>>()
        };
        let (notes, grave): (Vec<_>, Vec<_>) =
            self.findings.iter().partition(|(part, _)| part.severity == Severity::Note);
        lines.extend(grave.into_iter().flat_map(told));
        lines.extend(self.context(source, None, MAX_LISTED_WORK).into_iter().flat_map(wrapped));
        let args = self.decoded.args.iter().map(|(name, value)| (name.to_string(), value)).collect();
        add_members(&mut lines, args, 0, width);
        for (frame, index) in self.stack.iter().zip(0..) {
            lines.extend(wrapped(labelled(if index == 0 { "stack" } else { "" }, Phrase::of(Tone::Text, frame))));
        }
        lines.extend(notes.into_iter().flat_map(told));
        lines
    }
}

/// For a call that only has a part in a finding, it says which, and where the finding is.
fn headline((part, finding): &(Involvement, Finding)) -> Phrase {
    let Some(role) = part.role else { return finding.headline() };
    let label = format!("{}: {}", finding.severity.name(), finding.kind.name());
    Phrase::of(finding.severity.tone(), label).and(Tone::Plain, format!(" at #{}: {role} this call", finding.seq))
}

/// A value stays on one line if it fits, and is opened if not.
fn add_members(lines: &mut Vec<Phrase>, members: Vec<(String, &Shown)>, indent: usize, width: i64) {
    let name_width = members.iter().map(|(name, _)| name.len()).max().unwrap_or(0).clamp(LABEL_WIDTH - 1, 24);
    for (name, value) in members.into_iter().take(MAX_LINES.saturating_sub(lines.len())) {
        let label = Phrase::of(Tone::Faint, format!("{:indent$}{name:name_width$} ", ""));
        let (line, children) = (label.clone().then(value.phrase()), value.children());
        if let Shown::Text(text) = value
            && (text.contains('\n') || line.width() as i64 > width)
        {
            // Source code, or a compiler's log.
            let room = MAX_LINES.saturating_sub(lines.len());
            let shown = text.lines().map(|line| line[..line.floor_char_boundary(MAX_LINE)].replace('\t', "    "));
            let indented = |line: String| Phrase::of(Tone::Text, format!("{:indent$}  {line}", ""));
            lines.push(label);
            lines.extend(shown.flat_map(|line| wrap(&indented(line), width, indent + 4)).take(room));
        } else if children.is_empty() || line.width() as i64 <= width && !matches!(value, Shown::KernelArgs(_)) {
            lines.extend(wrap(&line, width, indent + name_width + 1));
        } else {
            lines.push(label);
            add_members(lines, children, indent + 2, width);
        }
    }
}
