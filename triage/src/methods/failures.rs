//! Pins a fault or a hang on one operation.

use super::outcome::{Outcome, obstacle};
use crate::kinds;
use crate::lab::Lab;
use crate::lead::{Launch, Lead, Method, name_of_launch};
use anyhow::Result;
use hiptape_analysis::arguments::Decoded;
use hiptape_analysis::doctor::observed::mentions;
use hiptape_analysis::doctor::{Finding, Kind, Severity};
use hiptape_analysis::follow::visit_calls;
use hiptape_analysis::source::Source;
use hiptape_replayer::Experiments;

pub fn pin(lab: &Lab, source: &Source, kind: Kind) -> Result<Outcome> {
    let experiments = Experiments { sync: true, graphs_as_launches: true, ..Experiments::default() };
    let report = lab.replay(source, |replay| replay.experiment(&experiments))?;
    let Some(failure) = &report.failure else {
        let why = obstacle(&report).unwrap_or("it does not fail so, which points to a race".into());
        return Ok(Outcome::unknown(why));
    };
    let Some(culprit) = report.culprit.as_ref().filter(|culprit| culprit.or_up_to.is_none() || kind == kinds::HANG)
    else {
        return Ok(Outcome::unknown(format!("{failure}, but no one operation is to blame")));
    };
    let (calls, mut invocation) = (mentions(source, &Launch::of(culprit).calls())?, None);
    visit_calls(source, &[culprit.described_by].into(), |seen| {
        invocation = Some(Decoded::of(seen).invocation().to_string())
    });
    let (name, place) = (name_of_launch(&calls, source), lab.place());
    let (message, evidence, next) = match kind {
        kinds::HANG => (
            format!("{name} does not end."),
            format!("It is the first operation that does not end in a replay {place}: {failure}."),
            "See what is meant to end it, and whether that can happen while it runs.",
        ),
        _ => (
            format!("{name} faults."),
            format!("The recorded fault happens again {place} while only this runs."),
            "Hold its arguments and its indices against the sizes of its buffers.",
        ),
    };
    let finding = Finding::new(kind, Severity::Error, culprit.seq, message).details(invocation).next(next);
    Ok(Outcome::whole([Lead::new(Finding { calls, ..finding }, Method::Sync(kind), evidence)], ""))
}
