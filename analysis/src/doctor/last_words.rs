//! The few lines with which `record` ends.

use super::checks::hang;
use super::command::command_line;
use super::job::{Job, Request};
use super::report::{Diagnosis, ENDS_EARLY};
use super::{Finding, HANG_AFTER_NS, Severity};
use crate::source::Source;
use hiptape_formats::trace::Process;
use hiptape_formats::whereabouts::Whereabouts;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long `record` may keep the user waiting after the program has ended.
const TIME_FOR_LAST_WORDS: Duration = Duration::from_secs(3);

const RECORD_MORE: &str = "to get all of it, record again with more room, or with --light, which stores no buffers";

/// Where the call that a finding is about was made.
fn whereabouts(finding: &Finding, source: &Source) -> Option<Whereabouts> {
    let call = finding.calls.iter().find(|call| call.site.seq == finding.seq).or(finding.calls.first())?;
    Some(Whereabouts::new(call.site.own_frame(source), call.ranges.clone())).filter(Whereabouts::is_known)
}

/// What to tell someone whose program has just failed: the top finding, and the command to run next.
/// It gives up on a trace that takes more than a few seconds, and then only names the command.
pub fn last_words(trace: &Path) -> Vec<String> {
    let next = format!("next: {}", command_line(trace, "triage"));
    let deadline = Instant::now() + TIME_FOR_LAST_WORDS;
    let Ok(source) = Source::open(trace) else { return Vec::new() };
    if source.trace.facts.processes.iter().any(Process::has_network) {
        let request = Request { deadline: Some(deadline), ..Request::across_ranks() };
        if let Some(headline) = Job::of(vec![trace.into()], &request).ok().and_then(|job| job.headline()) {
            return vec![headline, next];
        }
    }
    let Ok(diagnosis) = Diagnosis::until(&source, HANG_AFTER_NS, None, Some(deadline)) else {
        let ending = source.trace.facts.end.is_none().then(|| ENDS_EARLY.into());
        return ending.into_iter().chain([next]).collect();
    };
    let top = diagnosis.findings.first().filter(|top| top.severity < Severity::Note);
    let top = top.or_else(|| diagnosis.findings.iter().find(|finding| finding.kind == hang::KIND));
    let has_ended = source.trace.facts.end.is_some();
    let ending = if has_ended { diagnosis.ending(&source) } else { Some(ENDS_EARLY.into()) };
    let failure = diagnosis.failure(&source).filter(|_| has_ended && !diagnosis.has_error());
    if top.is_none() && failure.is_none() && diagnosis.calls == 0 {
        return Vec::new();
    }
    let advice = (top.is_none() && !has_ended).then(|| RECORD_MORE.into());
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
    lines.extend(advice.into_iter().chain([next]));
    lines
}
