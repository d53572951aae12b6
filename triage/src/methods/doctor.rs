//! What the trace alone shows.

use super::outcome::{Outcome, Reach};
use crate::kinds;
use crate::lead::{Lead, Method, with_calls};
use crate::survey::Survey;
use crate::symptom::has_failed;
use anyhow::Result;
use hiptape_analysis::arguments::Decoded;
use hiptape_analysis::doctor::job::{Job, Request};
use hiptape_analysis::doctor::report::Diagnosis;
use hiptape_analysis::doctor::{Finding, Severity};
use hiptape_analysis::follow::visit_calls;
use hiptape_analysis::source::Source;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Process;

/// A call that had waited less when its process was killed was merely interrupted.
pub const BRIEF_HANG_NS: u64 = 250_000_000;

pub fn examine(source: &Source, hang_after_ns: u64) -> Result<Outcome> {
    let diagnosis = Diagnosis::of(source, hang_after_ns, None)?;
    let failed_call = failed_call(source, &diagnosis)?;
    let mut findings = diagnosis.findings;
    if source.trace.facts.processes.iter().any(Process::has_network) {
        let request = Request { hang_after_ns, examines_ranks: true, ..Request::across_ranks() };
        findings = Job::of(vec![source.path.clone()], &request)?.findings.into_iter().map(|it| it.finding).collect();
    }
    // Correct programs get these notes too. In one that has failed they are worth a look.
    for finding in
        findings.iter_mut().filter(|it| has_failed(source) && [kinds::HOST_RACE, kinds::HANG].contains(&it.kind))
    {
        finding.severity = finding.severity.min(Severity::Warning);
    }
    findings.retain(|finding| finding.severity < Severity::Note);
    let is_told = |seq: Seq| findings.iter().any(|it| it.calls.iter().any(|call| call.site.seq == seq));
    let has_error = findings.iter().any(|finding| finding.severity == Severity::Error);
    let failed_call = failed_call.filter(|failed| !has_error && !is_told(failed.seq));
    let lead = |finding: Finding| {
        let is_proved = finding.severity == Severity::Error;
        let evidence = if is_proved { "The recorded calls show it." } else { "The recorded calls do not settle it." };
        Lead::new(finding, Method::Doctor { hang_after_ns }, evidence)
    };
    let leads = findings.into_iter().chain(failed_call).map(lead).collect();
    let ruled_out = "mistakes in the calls: freed memory, dead handles, wrong sizes, refused launches, broken captures";
    Ok(Outcome { leads, reach: diagnosis.shortfall.map_or_else(|| Reach::Whole(ruled_out.into()), Reach::Part) })
}

/// The last call that failed, and that the program did not get over.
fn failed_call(source: &Source, diagnosis: &Diagnosis) -> Result<Option<Finding>> {
    let Some(failed) = diagnosis.failed_call() else { return Ok(None) };
    let (site, model) = (failed.site, &source.trace.model);
    let status = model.status_name(model[site.function].library, failed.status);
    let has_gone_on = Survey::of(source)?.last_work > Some(site.seq);
    let is_fatal = has_failed(source) && !has_gone_on && failed.is_grave;
    let after = match (is_fatal, has_gone_on) {
        (true, _) => "The program then gave up.",
        (_, true) => "The program went on as if it had not.",
        _ => "The program did no more work after that.",
    };
    let mut invocation = None;
    visit_calls(source, &[site.seq].into(), |seen| invocation = Some(Decoded::of(seen).invocation().to_string()));
    let message = format!("{} failed with {status}. {after}", site.name(source));
    let finding = Finding::new(kinds::FAILED_CALL, Severity::error_if(is_fatal), site.seq, message)
        .details(invocation)
        .next(format!("Check its arguments. `hiptape explain {status}` says what the status means."));
    with_calls(finding, source, &[("failed", site.seq)]).map(Some)
}
