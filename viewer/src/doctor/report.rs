//! The findings as `doctor` prints them, and the few lines with which `record` ends.

use super::{Doctor, Finding, Severity, Site};
use crate::follow::{Ending, each_call};
use crate::report::{Form, info, json_text};
use crate::source::Source;
use crate::units;
use anyhow::{Result, ensure};
use hiptape_formats::text::printable;
use serde_json::{Value as Json, json};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

/// How long `record` may keep the user waiting after the program has ended.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// Why the trace stops short of the recording's end, if it does.
    pub shortfall: Option<String>,
    calls: u64,
    failed_calls: u64,
    /// With its status. A check of the last error only repeats it.
    last_failure: Option<(Site, u64)>,
}

impl Diagnosis {
    /// With a `pid`, of that process only.
    pub fn of(source: &Source, hang_after_ns: u64, pid: Option<u32>) -> Result<Self> {
        Self::until(source, Doctor::new(hang_after_ns), pid, None)
    }

    fn until(source: &Source, mut doctor: Doctor, pid: Option<u32>, deadline: Option<Instant>) -> Result<Self> {
        let (mut calls, mut failed_calls, mut last_failure) = (0, 0, None);
        let shortfall = each_call(source, |seen| {
            ensure!(calls % 256 != 0 || deadline.is_none_or(|deadline| Instant::now() < deadline), "out of time");
            if pid.is_some_and(|pid| pid != source.trace.facts.process_of(seen.call.thread).pid) {
                return Ok(());
            }
            doctor.add(seen);
            calls += 1;
            if let (Ending::Failed(status), false) = (seen.ending, seen.function.traits.reports_last_error) {
                failed_calls += 1;
                last_failure = Some((Site::of(&seen.call, None), status));
            }
            Ok(())
        })?;
        Ok(Self { findings: doctor.findings(source), shortfall, calls, failed_calls, last_failure })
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
        if let Some(failure) = self.failure(source).filter(|_| !self.has_error()) {
            writeln!(out, "{failure}\n    {}", command_line(&source.path, "dump --filter errors"))?;
        }
        let lacks_stack = |site: &Site| {
            let name = &source.trace.model[site.function].name;
            site.stack.is_none() && ["Launch", "Malloc", "Free"].iter().any(|verb| name.contains(verb))
        };
        let mut serious = self.findings.iter().filter(|finding| finding.severity < Severity::Note);
        if serious.any(|finding| finding.calls.iter().any(|call| lacks_stack(&call.site))) {
            writeln!(out, "`hiptape record --stacks` adds the source lines of launches, allocations and frees.")?;
        }
        source
            .trace
            .facts
            .gaps
            .iter()
            .try_for_each(|gap| writeln!(out, "The trace is not complete: {}", printable(gap)))
    }

    fn failure(&self, source: &Source) -> Option<String> {
        let (site, status) = self.last_failure?;
        let status = source.trace.model.status_name(source.trace.model[site.function].library, status);
        let place = site.own_frames(source).first().map(|frame| format!(", from {}", super::site::frame_text(frame)));
        let count = units::counted(self.failed_calls, "call");
        let text =
            format!("{count} failed. The last was {}{}: {status}.", site.call(source), place.unwrap_or_default());
        Some(printable(&text).into())
    }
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

/// As a shell takes it. `arguments` start with the verb.
pub(super) fn command_line(trace: &Path, arguments: &str) -> String {
    let (verb, options) = arguments.split_once(' ').unwrap_or((arguments, ""));
    let trace = trace.to_string_lossy();
    let trace = if trace.starts_with('-') { format!("./{trace}") } else { trace.into() };
    printable(format!("hiptape {verb} {} {options}", info::command_line(&[trace])).trim_end()).into()
}

/// What to tell someone whose program has just failed: the top finding, and the command to run next.
/// It gives up on a trace that takes more than a few seconds, and then only names the command.
pub fn last_words(trace: &Path) -> Vec<String> {
    let next = |arguments| format!("next: {}", command_line(trace, arguments));
    let deadline = Instant::now() + PATIENCE;
    let Ok(source) = Source::open(trace) else { return Vec::new() };
    let Ok(diagnosis) = Diagnosis::until(&source, Doctor::default(), None, Some(deadline)) else {
        return vec![next("doctor")];
    };
    let top = diagnosis.findings.first().filter(|top| top.severity < Severity::Note || top.kind == super::Kind::Hang);
    match (top, diagnosis.failure(&source)) {
        (Some(top), failure) if top.severity == Severity::Error || failure.is_none() => {
            vec![top.headline().to_string(), next("doctor")]
        }
        (Some(top), failure) => failure.into_iter().chain([top.headline().to_string(), next("doctor")]).collect(),
        (None, Some(failure)) => vec![failure, next("dump --filter errors")],
        (None, None) if diagnosis.calls == 0 => Vec::new(),
        (None, None) => vec!["no call failed, and the trace shows no mistake".into(), next("view")],
    }
}
