//! Finds kernels that touch the wrong bytes, or bytes that nothing wrote.

use super::outcome::{Outcome, Reach, is_out_of_time, obstacle};
use crate::kinds;
use crate::lab::Lab;
use crate::lead::{Launch, Lead, Method, name_of_launch, with_calls};
use anyhow::Result;
use hiptape_analysis::doctor::observed::{Observed, mentions};
use hiptape_analysis::doctor::{Finding, Severity};
use hiptape_analysis::source::Source;
use hiptape_analysis::units;
use hiptape_replayer::{Culprit, Difference, Experiments};

pub const RECORD_TENSORS: &str = "Record again with --tensors, or announce the pool's blocks with hiptape_tensors.h: the \
                                  bounds and lifetimes inside a pool are not in this trace.";
const BOUND_IT: &str = "Bound the index, or make the buffer as large as the kernel takes it to be.";

pub fn check(lab: &Lab, source: &Source) -> Result<Outcome> {
    let (checked, report) = lab.on_cpu().replay(source, |replay| replay.check(None))?;
    let lead = |finding: Finding| {
        let evidence = match (finding.severity, finding.kind) {
            (Severity::Error, kinds::HANG) => {
                "On the CPU, the kernel's own code comes to a state that it can never leave."
            }
            (Severity::Error, kinds::STREAM_RACE) => "Run on the CPU, both touch those bytes, and no call orders them.",
            (Severity::Error, _) => "The kernel's own code was run on the CPU with the recorded data, and did this.",
            _ => "The kernel's own code was run on the CPU, which could not settle it.",
        };
        Lead::new(finding, Method::Check, evidence)
    };
    let leads = Observed::new(source, checked.observations)?.0.into_iter().map(lead).collect();
    let reach = match checked.is_whole && !is_out_of_time(&report) {
        true => Reach::Whole(format!(
            "bad accesses, reads of unwritten memory and races, in {} run{} of kernels",
            units::count(checked.launches),
            if checked.launches == 1 { "" } else { "s" }
        )),
        false => Reach::Part(obstacle(&report).unwrap_or("not all kernels could run".into())),
    };
    Ok(Outcome { leads, reach })
}

/// Moves what `check` found in a trace of one launch to that launch in the whole trace.
pub fn in_whole_trace(mut lead: Lead, source: &Source, launch: Launch) -> Result<Lead> {
    let finding = &mut lead.finding;
    finding.message = finding.message.replace(&format!("(#{}", finding.seq), &format!("(#{}", launch.seq));
    lead.evidence += " The launch was checked alone, so its buffers are named as in the reproducer.";
    (finding.seq, finding.calls, lead.launch) = (launch.seq, mentions(source, &launch.calls())?, Some(launch));
    Ok(lead)
}

pub fn guard(lab: &Lab, source: &Source) -> Result<Outcome> {
    let experiments = Experiments { guard: true, graphs_as_launches: true, ..Experiments::default() };
    let report = lab.replay(source, |replay| replay.experiment(&experiments))?;
    let mut leads = Vec::new();
    if let (Some(culprit), Some(Difference { message: Some(message), .. })) =
        (&report.culprit, &report.first_difference)
    {
        let calls = mentions(source, &Launch::of(culprit).calls())?;
        let message = format!("{} makes {message}.", name_of_launch(&calls, source));
        let was_moved_apart = report.notes.iter().any(|note| note.contains("moved apart"));
        let severity = Severity::error_if(!was_moved_apart);
        let finding = Finding::new(kinds::OUT_OF_BOUNDS, severity, culprit.seq, message).next(BOUND_IT);
        let evidence = match was_moved_apart {
            true => {
                "That was with the allocations moved apart, where a pointer to the end of one can go astray.".into()
            }
            false => format!("In a replay {}, those bytes changed while only this kernel ran.", lab.place()),
        };
        leads.push(Lead::new(Finding { calls, ..finding }, Method::Guard, evidence));
    }
    for (culprit, message) in &report.strays {
        let finding = Finding::new(kinds::OUT_OF_BOUNDS, Severity::Warning, culprit.seq, format!("kernel {message}."));
        let finding = with_calls(finding.next(RECORD_TENSORS), source, &Launch::of(culprit).calls())?;
        leads.push(Lead::new(
            finding,
            Method::Guard,
            "The write was seen, but the trace does not say where its buffer ends.",
        ));
    }
    Ok(Outcome::of_replay(&report, leads, "writes just past the end of a buffer"))
}

/// The launch that last was handed the bytes that differ.
pub fn last_kernel(difference: &Difference) -> Option<Launch> {
    let bytes = difference.bytes.as_ref()?;
    let (seq, described_by) = bytes.last_kernel_seq.zip(bytes.last_kernel_described_by)?;
    Some(Launch::of(&Culprit { seq, described_by, ..Culprit::default() }))
}

pub fn fills(lab: &Lab, source: &Source) -> Result<Outcome> {
    let report = lab.with_options(|options| options.diagnoses = true).replay(source, |replay| replay.run())?;
    let Some(difference) = report.first_difference.as_ref().filter(|_| report.depends_on_fill) else {
        return Ok(Outcome::of_replay(&report, [], "results that depend on memory which nothing wrote"));
    };
    let kernel = last_kernel(difference);
    let mut calls = kernel.map(|launch| launch.calls_as("last handed to")).unwrap_or_default();
    calls.push(("shows in", difference.seq));
    let calls = mentions(source, &calls)?;
    let inputs = difference.bytes.as_ref().map(|bytes| &bytes.unwritten_inputs).filter(|inputs| !inputs.is_empty());
    let handed = inputs.map(|inputs| {
        format!("{} was handed {}, which nothing had written.", name_of_launch(&calls, source), inputs.join(" and "))
    });
    let message = format!("What {} (#{}) gives depends on memory that nothing wrote.", difference.call, difference.seq);
    let seq = kernel.filter(|_| handed.is_some()).map_or(difference.seq, |launch| launch.seq);
    let finding = Finding::new(kinds::UNWRITTEN_READ, Severity::Error, seq, message)
        .and(handed.unwrap_or_default())
        .next("Write or clear each buffer before a kernel reads it.");
    let evidence = "Replays give the same result with the same bytes in new memory, and another with other bytes.";
    Ok(Outcome::whole([Lead::new(Finding { calls, ..finding }, Method::Fills, evidence)], ""))
}
