//! The findings as `doctor` prints them, and the few lines with which `record` ends.

use super::checks::{gpu_fault, hang};
use super::command::command_line;
use super::failures::Failure;
use super::finish::fatal_signal;
use super::{Doctor, Finding, Severity, Site};
use crate::follow::{each_call, visit_calls};
use crate::report::{Form, info, json_text};
use crate::source::Source;
use crate::units;
use anyhow::{Result, ensure};
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_formats::text::printable;
use hiptape_formats::trace::{Ending, Outcome, Process, StackFrame};
use hiptape_formats::whereabouts::Whereabouts;
use serde_json::{Value as Json, json};
use signal_hook::consts::SIGABRT;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long `record` may keep the user waiting after the program has ended.
const TIME_FOR_LAST_WORDS: Duration = Duration::from_secs(3);

const ENDS_EARLY: &str = "The trace ends before the program did, so whatever happened later is not in it.";
const RECORD_MORE: &str = "next: record again with more room, or with --light, which stores no buffers";
const STILL_RUNNING: &str = "The program is still running.";

pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// Why the trace stops short of the recording's end, if it does.
    pub shortfall: Option<String>,
    pid: Option<u32>,
    calls: u64,
    /// The last that the program itself made.
    last_call: Option<Seq>,
    lead: Option<Failure>,
    running_kernel: Option<Site>,
}

impl Diagnosis {
    /// With a `pid`, of that process only.
    pub fn of(source: &Source, hang_after_ns: u64, pid: Option<u32>) -> Result<Self> {
        Self::until(source, Doctor::new(hang_after_ns), pid, None)
    }

    fn until(source: &Source, mut doctor: Doctor, pid: Option<u32>, deadline: Option<Instant>) -> Result<Self> {
        let (mut calls, mut last_call, mut has_ranges, started) = (0, None, false, Instant::now());
        let shortfall = each_call(source, |seen| {
            ensure!(calls % 256 != 0 || deadline.is_none_or(|deadline| Instant::now() < deadline), "out of time");
            if pid.is_some_and(|pid| pid != source.trace.facts.process_of(seen.call.thread).pid) {
                return Ok(());
            }
            doctor.add(seen);
            calls += 1;
            has_ranges |= seen.process.ranges.changed_by(seen.call.seq).is_some();
            if seen.call.depth == 0 && seen.function.is_entry_point() && !seen.function.traits.registers {
                last_call = Some(seen.call.seq);
            }
            Ok(())
        })?;
        let (mut findings, lead, running_kernel) =
            (doctor.findings(source), doctor.lead(source), doctor.running_kernel());
        if has_ranges && deadline.is_none_or(|deadline| Instant::now() + started.elapsed() < deadline) {
            add_ranges(source, &mut findings);
        }
        Ok(Self { findings, shortfall, pid, calls, last_call, lead, running_kernel })
    }

    pub fn has_error(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }

    pub fn write(&self, out: &mut dyn Write, source: &Source, form: Form) -> io::Result<()> {
        if form == Form::Json {
            return self
                .findings
                .iter()
                .try_for_each(|finding| writeln!(out, "{}", json_text(&json_of(finding, source))));
        }
        for finding in &self.findings {
            writeln!(out, "{}", finding.headline())?;
            finding.body(source).iter().try_for_each(|line| writeln!(out, "    {line}"))?;
            writeln!(out)?;
        }
        let count = |severity: Severity| {
            let found = self.findings.iter().filter(|finding| finding.severity == severity);
            units::counted(found.count() as u64, severity.name())
        };
        let [errors, warnings, notes] = [Severity::Error, Severity::Warning, Severity::Note].map(count);
        writeln!(out, "{errors}, {warnings} and {notes} in {}.", units::counted(self.calls, "call"))?;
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
    fn ending(&self, source: &Source) -> Option<String> {
        let Some(end) = source.trace.facts.end.filter(|_| self.shortfall.is_none()) else {
            return Some(if source.is_live() { STILL_RUNNING } else { ENDS_EARLY }.into());
        };
        let is_explained = self.findings.iter().any(|finding| [gpu_fault::KIND, hang::KIND].contains(&finding.kind));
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

    fn failure(&self, source: &Source) -> Option<String> {
        let Failure { site, status, count, .. } = self.lead?;
        let status = source.trace.model.status_name(source.trace.model[site.function].library, status);
        let place = site.own_frames(source).first().map(|frame| format!(", from {}", super::site::frame_text(frame)));
        let count = units::counted(count, "call");
        let text =
            format!("{count} failed. The last was {}{}: {status}.", site.call(source), place.unwrap_or_default());
        Some(printable(&text).into())
    }
}

/// Reads the trace again for them, since the doctor would otherwise keep them for each allocation.
fn add_ranges(source: &Source, findings: &mut [Finding]) {
    let mut ranges = BTreeMap::new();
    let seqs = findings.iter().flat_map(|finding| &finding.calls).map(|call| call.site.seq).collect();
    visit_calls(source, &seqs, |seen| _ = ranges.insert(seen.call.seq, seen.ranges()));
    for call in findings.iter_mut().flat_map(|finding| &mut finding.calls) {
        call.ranges = ranges.get(&call.site.seq).cloned().unwrap_or_default();
    }
}

/// Where the call that a finding is about was made.
fn whereabouts(finding: &Finding, source: &Source) -> Option<Whereabouts> {
    let call = finding.calls.iter().find(|call| call.site.seq == finding.seq).or(finding.calls.first())?;
    Some(Whereabouts::new(call.site.own_frame(source), call.ranges.clone())).filter(Whereabouts::is_known)
}

fn json_of(finding: &Finding, source: &Source) -> Json {
    let facts = &source.trace.facts;
    let calls = finding.calls.iter().map(|call| {
        let site = &call.site;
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
    json!({
        "kind": finding.kind.name(),
        "severity": finding.severity.name(),
        "seq": finding.seq.0,
        "message": finding.message,
        "count": finding.count,
        "details": finding.details,
        "calls": calls.collect::<Json>(),
        "next": finding.next,
        "command": finding.command_line(source),
    })
}

/// What to tell someone whose program has just failed: the top finding, and the command to run next.
/// It gives up on a trace that takes more than a few seconds, and then only names the command.
pub fn last_words(trace: &Path) -> Vec<String> {
    let next = |arguments| format!("next: {}", command_line(trace, arguments));
    let deadline = Instant::now() + TIME_FOR_LAST_WORDS;
    let Ok(source) = Source::open(trace) else { return Vec::new() };
    let Ok(diagnosis) = Diagnosis::until(&source, Doctor::default(), None, Some(deadline)) else {
        let ending = source.trace.facts.end.is_none().then(|| ENDS_EARLY.into());
        return ending.into_iter().chain([next("doctor")]).collect();
    };
    let top = diagnosis.findings.first().filter(|top| top.severity < Severity::Note);
    let top = top.or_else(|| diagnosis.findings.iter().find(|finding| finding.kind == hang::KIND));
    let has_ended = source.trace.facts.end.is_some();
    let ending = if has_ended { diagnosis.ending(&source) } else { Some(ENDS_EARLY.into()) };
    let failure = diagnosis.failure(&source).filter(|_| has_ended && !diagnosis.has_error());
    let command = match (top, &failure) {
        (Some(_), _) => "doctor",
        (None, Some(_)) => "dump --filter errors",
        (None, None) if diagnosis.calls == 0 => return Vec::new(),
        (None, None) if !has_ended => return ending.into_iter().chain([RECORD_MORE.into()]).collect(),
        (None, None) => "view",
    };
    let place = |top| whereabouts(top, &source).map(|place| format!(" (at {place})")).unwrap_or_default();
    let top = top.map(|top| (top.kind, format!("{}{}", top.headline(), place(top))));
    let mut lines: Vec<_> = match top {
        // That is where the program died.
        Some((hang::KIND, hang)) => ending.into_iter().chain([hang]).chain(failure).collect(),
        _ => ending.into_iter().chain(failure).chain(top.map(|(_, headline)| headline)).collect(),
    };
    if lines.is_empty() {
        let is_whole = source.trace.facts.gaps.is_empty();
        lines.push(
            if is_whole { "the trace shows no mistake" } else { "the cause may lie in what the trace lacks" }.into(),
        );
    }
    lines.push(next(command));
    lines
}
