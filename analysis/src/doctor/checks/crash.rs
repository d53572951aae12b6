//! The process died of a signal of its own, inside a call.

use crate::doctor::check::{Check, Known};
use crate::doctor::fate::Fate;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::report::info::signal_name;
use hiptape_formats::trace::{Ending, Process};

pub const KIND: Kind = Kind("crash");

#[derive(Clone, Default)]
pub struct Crashes;

impl Check for Crashes {
    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let Some(stuck) = known.stuck.crashed_in(end).filter(|_| !known.fault.has_happened(end)) else { return };
        let (severity, signal, doubt) = match end.fate {
            Fate::Crashed(signal) => (Severity::Error, signal_name(signal), ""),
            _ if is_first_to_fail(end) => (
                Severity::Warning,
                "a signal".into(),
                "Only its parent knows which, so it may have been stopped from outside.",
            ),
            _ => return,
        };
        // That finding says why.
        let severity = if found.has_error_about(stuck.site.seq) { Severity::Note } else { severity };
        let message = format!("{}, never returned: the process was killed by {signal} inside it.", stuck.name(end));
        let mut finding = Finding::new(KIND, severity, stuck.site.seq, message)
            .and(doubt)
            .details(stuck.details.clone())
            .call("crashed in", stuck.site);
        for other in known.stuck.unfinished().filter(|other| other.site != stuck.site) {
            finding = finding.call("also in", other.site);
        }
        found.push(match end.source.trace.model[stuck.site.function].is_entry_point() {
            true => finding
                .next("Check the pointers, sizes and handles that it was given. If they are sound, a replay shows whether ROCm crashes by itself.")
                .command("replay"),
            false => finding.next("Check what the host function uses. Its data must live until it has run."),
        });
    }
}

/// A launcher stops the others once one process has failed.
fn is_first_to_fail(end: &Finish) -> bool {
    let all = &end.source.trace.facts.processes;
    let own = &all[end.process.index()];
    let failed_before = |other: &Process| {
        other.pid != own.parent_pid
            && other.ending.is_some_and(|it| it != Ending::Exited(0))
            && other.ending_seen_ns <= own.ending_seen_ns
    };
    !end.has_succeeded() && !all.iter().any(|other| other.pid != own.pid && failed_before(other))
}
