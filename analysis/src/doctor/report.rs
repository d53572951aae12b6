//! One trace's findings as `doctor` prints them.

pub use super::diagnosis::Diagnosis;

use super::checks::{crash, during_exit, gpu_fault, hang};
use super::command::command_line;
use super::failures::Failure;
use super::fate::fatal_signal;
use super::{Finding, Severity, Site};
use crate::report::{Form, info, json_text};
use crate::source::Source;
use crate::units;
use hiptape_formats::api::Action;
use hiptape_formats::text::printable;
use hiptape_formats::trace::{Ending, Outcome, Process, StackFrame};
use serde_json::{Value as Json, json};
use signal_hook::consts::SIGABRT;
use std::io::{self, Write};

pub(super) const ENDS_EARLY: &str = "The trace ends before the program did, so whatever happened later is not in it.";
const STILL_RUNNING: &str = "The program is still running.";

impl Diagnosis {
    pub fn write(&self, out: &mut dyn Write, source: &Source, form: Form) -> io::Result<()> {
        if form == Form::Json {
            return self
                .findings
                .iter()
                .try_for_each(|finding| writeln!(out, "{}", json_text(&json_of(finding, &|_| source))));
        }
        self.findings.iter().try_for_each(|finding| finding.write(out, source))?;
        let tally = tally(self.findings.iter().map(|finding| finding.severity), self.calls);
        writeln!(out, "{tally}.{}", folded(self.folded.len()))?;
        self.write_ending(out, source)
    }

    /// What follows the findings and their count.
    pub(super) fn write_ending(&self, out: &mut dyn Write, source: &Source) -> io::Result<()> {
        self.ending(source).iter().try_for_each(|ending| writeln!(out, "{ending}"))?;
        // A command that fails says so itself. One that ignores its child's end does not.
        let facts = &source.trace.facts;
        if facts.end.is_some_and(|end| end.outcome == Outcome::Exited(0)) {
            let is_meant = |process: &&Process| self.pid.is_none_or(|pid| pid == process.pid);
            let killed = facts.processes.iter().filter(is_meant).filter(|it| it.ending == Some(Ending::Killed));
            let pids: Vec<_> = killed.map(|process| format!("pid {}", process.pid)).collect();
            if !pids.is_empty() {
                writeln!(out, "The command succeeded, but a signal killed {}.", units::listed(pids.into_iter()))?;
            }
        }
        if let Some(failure) = self.failure(source).filter(|_| !self.has_error()) {
            writeln!(out, "{failure}\n    {}", command_line(&source.path, "dump --filter errors"))?;
        }
        let lacks_stack = |site: &Site| {
            let gets_one = |action: &Action| {
                matches!(
                    action,
                    Action::Launches { .. }
                        | Action::LaunchesGraph { .. }
                        | Action::Allocates { .. }
                        | Action::Frees { .. }
                )
            };
            site.stack.is_none() && source.trace.model[site.function].does(gets_one)
        };
        let mut serious = self.findings.iter().filter(|finding| finding.severity < Severity::Note);
        if serious.any(|finding| finding.calls.iter().any(|call| lacks_stack(&call.site))) {
            writeln!(
                out,
                "Some calls have no source line. Build with -g, and record with --stacks for whole native stacks."
            )?;
        }
        source
            .trace
            .facts
            .gaps
            .iter()
            .try_for_each(|gap| writeln!(out, "The trace is not complete: {}", printable(gap)))
    }

    /// What the findings leave unsaid of how the program ended.
    pub(super) fn ending(&self, source: &Source) -> Option<String> {
        let Some(end) = source.trace.facts.end.filter(|_| self.shortfall.is_none()) else {
            return Some(if source.is_live() { STILL_RUNNING } else { ENDS_EARLY }.into());
        };
        let is_explained = self.findings.iter().any(|finding| {
            [gpu_fault::KIND, hang::KIND, crash::KIND].contains(&finding.kind)
                || finding.kind == during_exit::KIND && finding.severity == Severity::Error
        });
        let number = fatal_signal(end.outcome).filter(|_| !is_explained)?;
        let signal = info::signal_name(number);
        let doubt = self.running_kernel.filter(|_| number == SIGABRT).map(|launch| {
            format!(" But {} may not have finished, and HIP 6 aborts if a kernel traps.", launch.name(source))
        });
        let death = match end.outcome {
            Outcome::Killed(_) => format!("The program was killed by {signal}"),
            Outcome::Exited(status) => format!("The command exited with status {status}, which stands for {signal},"),
        };
        let text = format!("{death} outside HIP, after its last call (#{}) had returned.", self.last_call?);
        Some(printable(&(text + &doubt.unwrap_or_default())).into())
    }

    pub(super) fn failure(&self, source: &Source) -> Option<String> {
        let Failure { site, status, count, .. } = self.lead?;
        let status = source.trace.model.status_name(source.trace.model[site.function].library, status);
        let place = site.own_frames(source).first().map(|frame| format!(", from {}", super::site::frame_text(frame)));
        let count = units::counted(count, "call");
        let text =
            format!("{count} failed. The last was {}{}: {status}.", site.call(source), place.unwrap_or_default());
        Some(printable(&text).into())
    }
}

/// `1 error, 0 warnings and 2 notes in 90 calls`
pub(super) fn tally(severities: impl Iterator<Item = Severity> + Clone, calls: u64) -> String {
    let count =
        |wanted: Severity| units::counted(severities.clone().filter(|it| *it == wanted).count() as u64, wanted.name());
    let [errors, warnings, notes] = [Severity::Error, Severity::Warning, Severity::Note].map(count);
    format!("{errors}, {warnings} and {notes} in {}", units::counted(calls, "call"))
}

/// What follows the tally, if any findings are folded.
pub(super) fn folded(count: usize) -> &'static str {
    if count == 0 { "" } else { " --all also lists what libraries keep to the end." }
}

/// `source_of` gives the trace of each of its calls, by its index.
pub(super) fn json_of<'a>(finding: &Finding, source_of: &dyn Fn(usize) -> &'a Source) -> Json {
    let calls = finding.calls.iter().enumerate().map(|(index, call)| {
        let (site, source) = (&call.site, source_of(index));
        let facts = &source.trace.facts;
        json!({
            "role": call.role,
            "seq": site.seq.0,
            "name": source.trace.model[site.function].name,
            "symbol": site.symbol.map(|symbol| source.signature(symbol).full.clone()),
            "pid": facts.process_of(site.thread).pid,
            "tid": facts.threads[site.thread.index()].tid,
            "caller": source.caller(site.caller),
            "where": site.own_frame(source).and_then(StackFrame::place),
            "ranges": call.ranges,
            "stack": site.frames(source),
        })
    });
    let mut object = json!({
        "kind": finding.kind.name(),
        "severity": finding.severity.name(),
        "seq": finding.seq.0,
        "message": finding.message,
        "count": finding.count,
        "details": finding.details,
        "calls": calls.collect::<Json>(),
        "next": finding.next,
        "command": finding.command.as_ref().and_then(|_| finding.command_line(source_of(0))),
    });
    if let Some(cost_ns) = finding.cost_ns {
        object["cost_ns"] = json!(cost_ns);
    }
    object
}
