//! What triage prints: the cause comes last, where the eye rests.

use crate::investigation::Triage;
use crate::kinds;
use crate::lead::{Lead, Method};
use crate::methods::memory::RECORD_TENSORS;
use crate::ranking::Cause;
use crate::reproducer::{Reproducer, TRACE_FILE};
use hiptape_analysis::doctor::Mention;
use hiptape_analysis::doctor::observed::json_with_thread;
use hiptape_analysis::report::json_text;
use hiptape_analysis::source::Source;
use hiptape_formats::machine::host_name;
use hiptape_formats::rewrite::Part;
use hiptape_formats::text::printable;
use hiptape_formats::trace::StackFrame;
use hiptape_formats::whereabouts::Whereabouts;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// Of each of the other errors and of the suspects. The JSON has all.
const MAX_OTHERS: usize = 3;
const MAX_CALLS: usize = 4;
const MAX_SOURCE_SIZE: u64 = 16 << 20;
const MAX_QUOTED: usize = 160;

/// A label with its lines.
pub(crate) type Field = (&'static str, Vec<String>);

fn whereabouts(call: &Mention, source: &Source) -> Whereabouts {
    let mut place = Whereabouts::new(call.site.own_frame(source), call.ranges.clone());
    // A lambda's name is long, and says nothing.
    place.function.take_if(|name| name.contains('{') || name == "operator()");
    place
}

/// The line itself, if this is the recorded machine and the file is as it was.
fn quoted(source: &Source, frame: &StackFrame) -> Option<String> {
    let (header, path) = (&source.trace.header, Path::new(frame.file.as_ref()?));
    let file = path.metadata().ok().filter(|file| file.is_file() && header.host == host_name())?;
    (file.modified().ok()? <= UNIX_EPOCH + Duration::from_nanos(header.started_unix_ns)).then_some(())?;
    let reader = BufReader::new(std::fs::File::open(path).ok()?.take(MAX_SOURCE_SIZE));
    let line = reader.lines().nth(frame.line?.checked_sub(1)? as usize)?.ok()?;
    Some(line.trim().replace('\t', " ").chars().take(MAX_QUOTED).collect())
}

/// The program's own line, and the other calls that have a part in it.
fn places(lead: &Lead, source: &Source, quotes: bool) -> Vec<String> {
    let Some(main) = lead.main_call(source) else { return Vec::new() };
    let (place, name) = (whereabouts(main, source), main.site.name(source));
    let within = main.site.within.map(|(function, _)| &source.trace.model[function]).filter(|it| it.is_entry_point());
    let name = within.map_or(name.clone(), |outer| format!("{name}, inside {}", outer.name));
    let no_line = match Part::Stacks.was_stripped(&source.trace.facts) {
        true => "The trace was stripped of its source lines",
        false => "It has no source line: build with -g",
    };
    let mut lines = vec![match place.place {
        Some(_) => format!("{place}: {name}"),
        None if place.is_known() => format!("{place}: {name}. {no_line}"),
        None => format!("{name}. {no_line}"),
    }];
    lines.extend(
        lead.frame(source).filter(|_| quotes).and_then(|frame| quoted(source, frame)).map(|it| format!("    {it}")),
    );
    let others = lead.finding.calls.iter().filter(|call| call.site.seq != main.site.seq).take(MAX_CALLS);
    lines.extend(others.map(|call| {
        let line = whereabouts(call, source).line().map(|line| format!(" at {line}"));
        format!("{}: {}{}", call.role, call.site.name(source), line.unwrap_or_default())
    }));
    lines
}

fn one_line(lead: &Lead, source: &Source) -> String {
    let line = lead.main_call(source).and_then(|call| whereabouts(call, source).line());
    format!(
        "{}: {}{}",
        lead.kind().name(),
        lead.finding.message,
        line.map(|it| format!(" (at {it})")).unwrap_or_default()
    )
}

impl Cause {
    fn sureness(&self, has_failed: bool) -> String {
        let evidence = &self.lead.evidence;
        let may_be_slow =
            self.lead.kind() == kinds::HANG && self.lead.method != Method::Check && !self.lead.is_held_up();
        match self.is_linked || !has_failed {
            _ if may_be_slow => format!("Likely. {evidence} Work that is only slower still looks the same."),
            true => format!("Certain. {evidence}"),
            false => {
                format!("The mistake is certain. {evidence} That the failure came of it is likely, and not shown.")
            }
        }
    }
}

impl Triage {
    /// What was concluded. With `quotes`, it has the text of the user's own line.
    pub(crate) fn fields(&self, source: &Source, quotes: bool) -> Vec<Field> {
        let (errors, suspects): (Vec<_>, Vec<_>) = self.others.iter().partition(|lead| lead.is_shown());
        let listed = |leads: &[&Lead]| {
            let more = leads.len().checked_sub(MAX_OTHERS).filter(|more| *more > 0);
            let lines = leads.iter().take(MAX_OTHERS).map(|lead| one_line(lead, source));
            lines.chain(more.map(|more| format!("and {more} more, which --json lists"))).collect()
        };
        let mut fields = vec![("Symptom", vec![self.symptom.clone()])];
        if let Some(cause @ Cause { lead, .. }) = &self.cause {
            fields.extend([
                ("Also found", listed(&errors)),
                ("Cause", vec![format!("{}: {}", lead.kind().name(), lead.finding.message)]),
                ("Where", places(lead, source, quotes)),
                ("How sure", vec![cause.sureness(self.has_failed)]),
            ]);
            let mut next = vec![lead.finding.next.clone()];
            if let Some(nans) =
                suspects.iter().find(|it| it.method == Method::Nans && it.finding.seq <= lead.finding.seq)
            {
                let what = [format!("{}: {}", nans.kind().name(), nans.finding.message), nans.evidence.clone()];
                fields.push(("Before it", what.into_iter().chain(places(nans, source, quotes)).collect()));
                next.push(format!("The trouble may have begun with those numbers. {}", nans.finding.next));
            }
            fields.push(("Next", next));
        } else {
            fields.extend([("Ruled out", self.ruled_out.clone()), ("Left open", self.left_open.clone())]);
            let cause = match (self.has_failed, suspects.is_empty(), self.left_open.is_empty()) {
                (true, false, _) => "None was found. What follows is only suspected.",
                (true, true, true) => {
                    "None was found in what the GPU did, so look at the program's own logic and its messages."
                }
                (true, true, false) => "None was found.",
                (false, false, _) => "No mistake was found. What follows is only suspected.",
                (false, true, true) => "No mistake was found.",
                (false, true, false) => "No mistake was found, in what could be looked at.",
            };
            fields.push(("Cause", vec![cause.into()]));
            if let Some((first, rest)) = suspects.split_first() {
                let message = format!("{}: {}", first.kind().name(), first.finding.message);
                fields.extend([
                    ("Suspect", vec![message, first.evidence.clone()]),
                    ("Where", places(first, source, quotes)),
                    ("Or", listed(rest)),
                ]);
            }
            let mut next = Vec::from_iter(suspects.first().map(|first| first.finding.next.clone()));
            next.extend((self.has_failed && self.has_unknown_tensors).then(|| RECORD_TENSORS.into()));
            next.dedup();
            fields.push(("Next", next));
        }
        fields.retain(|(_, lines)| !lines.is_empty());
        fields
    }

    /// The lines with which triage ends. `report` is the path of the report, beside which the reproducer lies.
    pub fn summary(&self, source: &Source, report: &Path, reproducer: Option<&Reproducer>) -> Vec<String> {
        let mut files = vec![("Report", vec![report.display().to_string()])];
        files.extend(reproducer.map(|it| {
            let first = format!("{}: {}", report.with_file_name(TRACE_FILE).display(), it.extent());
            ("Reproducer", vec![first, format!("It holds {}.", it.holds())])
        }));
        let lines = |fields: Vec<Field>| {
            let labelled = |(label, lines): Field| {
                let labels = [label].into_iter().chain(std::iter::repeat(""));
                labels.zip(lines).map(|(label, line)| format!("{label:12}{}", printable(&line)))
            };
            fields.into_iter().flat_map(labelled)
        };
        lines(files).chain([String::new()]).chain(lines(self.fields(source, true))).collect()
    }

    /// One line for each finding, the cause first.
    pub fn json(&self, source: &Source) -> Vec<String> {
        let leads = self.cause.iter().map(|cause| (&cause.lead, true)).chain(self.others.iter().map(|it| (it, false)));
        let line = |(lead, is_cause): (&Lead, bool)| {
            let mut json = json_with_thread(&lead.finding, source);
            if let Some(kernel) = lead.kernel().filter(|_| json["kernel"].is_null()) {
                json["kernel"] = source.signature(kernel).full.clone().into();
            }
            json["where"] = lead.frame(source).and_then(StackFrame::place).into();
            (json["cause"], json["evidence"]) = (is_cause.into(), lead.evidence.clone().into());
            json_text(&json)
        };
        leads.map(line).collect()
    }
}
