//! Keeps a trace's calls up to one of them, or those of one process.

use crate::calls::{fault_status, for_each_in, nest};
use crate::subset::Subset;
use anyhow::{Result, ensure};
use hiptape_formats::ids::Seq;
use hiptape_formats::rewrite::Rewriter;
use hiptape_formats::trace::{Call, End, Outcome, Trace};
use std::io::Write;

pub struct Shortened {
    pub calls: u64,
    /// The command failed, and nothing that is left shows it.
    pub lost_failure: bool,
}

/// `until` is kept, with the calls inside it.
pub fn shorten(trace: &Trace, out: impl Write, until: Option<Seq>, pid: Option<u32>) -> Result<Shortened> {
    let last = until.map(|seq| nest(trace, seq)).transpose()?.and_then(|nest| Some(nest.last()?.seq));
    let seqs = Seq(0)..Seq(last.map_or(trace.call_count(), |last| last.0 + 1));
    let is_kept = |call: &Call| pid.is_none_or(|pid| trace.facts.process_of(call.thread).pid == pid);

    let (mut subset, mut calls, mut end_ns) = (Subset::default(), 0, 0);
    let (mut shows_failure, mut last_failed) = (false, false);
    for_each_in(trace, seqs.clone(), |call| {
        if is_kept(&call) {
            subset.add(&call);
            calls += 1;
            end_ns = end_ns.max(call.exit.map_or(call.start_ns, |exit| exit.end_ns));
            shows_failure |= call.exit.is_none() || fault_status(trace, &call).is_some();
            if call.depth == 0 {
                last_failed = call.status(&trace.model[call.function]) != Some(0);
            }
        }
        Ok(())
    })?;
    ensure!(calls > 0, "no call would be left");

    let mut facts = trace.facts.clone();
    let keeps_ending = shows_failure || last_failed || seqs.end.0 == trace.call_count();
    if !keeps_ending {
        facts.faults.retain(|fault| fault.time_ns <= end_ns);
        facts.processes.iter_mut().for_each(|process| process.ending = None);
        facts.cut_ns = None;
        facts.end = Some(End { time_ns: end_ns.saturating_add(1), outcome: Outcome::Exited(0) });
    }
    facts.edits.extend(pid.map(|pid| format!("trimmed to process {pid}")));
    facts.edits.extend(until.map(|seq| format!("trimmed after call {seq} of {}", trace.call_count())));
    let numbering = subset.apply(&mut facts);
    let mut rewriter = Rewriter::new(trace, out, &trace.header, &facts)?;
    for_each_in(trace, seqs, |call| if is_kept(&call) { rewriter.copy(numbering.of(call)).map(drop) } else { Ok(()) })?;
    rewriter.finish()?;
    let has_failed = trace.facts.end.is_some_and(|end| end.outcome != Outcome::Exited(0));
    Ok(Shortened { calls, lost_failure: has_failed && !keeps_ending })
}
