//! `trim --from`: puts a checkpoint in the place of a trace's earlier calls. Its memory comes from a replay.

mod memory;
mod moments;

use crate::calls::for_each_in;
use crate::subset::Subset;
use anyhow::{Context, Result, ensure};
use hiptape_formats::api::RECORDER;
use hiptape_formats::ids::{CallerId, ProcessId, Seq};
use hiptape_formats::rewrite::Rewriter;
use hiptape_formats::trace::{Call, Facts};
use hiptape_replayer::{Level, Replay, contents_before};
use memory::Past;
use std::collections::BTreeMap;
use std::io::Write;

pub struct Written {
    pub calls: u64,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// Keeps `seq` and all that follows it, of all processes or of one.
pub fn write(replay: &mut Replay, seq: Seq, pid: Option<u32>, out: impl Write) -> Result<Written> {
    let trace = replay.trace;
    ensure!(
        seq.0 < trace.call_count(),
        "there is no call {seq}: the trace has {}, which count from 0",
        trace.call_count()
    );
    let firsts = moments::find(trace, seq, pid)?;
    let first = firsts.values().map(|moment| moment.seq).min().context("no call would be left")?;
    let (mut facts, mut notes) = (trace.facts.clone(), Vec::new());
    let recorder = facts.callers.iter().position(|path| path == RECORDER).unwrap_or(facts.callers.len());
    facts.callers.extend((recorder == facts.callers.len()).then(|| RECORDER.into()));
    // The libraries' own memory is needed too.
    replay.options.level = Some(Level::Hip);

    let mut rewriter = Rewriter::new(trace, out, &trace.header, &Facts::default())?;
    let mut setups = BTreeMap::new();
    for (&process, moment) in &firsts {
        notes.extend(moment.obstacle.map(|why| format!("it begins at call {}, since {why} at call {seq}", moment.seq)));
        let mut past = Past::of(trace, process, moment.seq)?;
        let parts = past.parts(trace, &mut facts)?;
        let mut contents = Default::default();
        if !trace.header.light && past.needs_replay(&parts) {
            let (report, read) =
                contents_before(replay, moment.seq, &parts, &mut |bytes| Ok(rewriter.store(bytes)?[0]))?;
            let why = || format!("the replay does not reach call {}: {}", moment.seq, report.on_one_line());
            contents = read.with_context(why)?;
            // It may have left out a call, or a result may be another here.
            let doubts =
                report.causes.iter().filter(|cause| !cause.ends_with("as asked") && !facts.gaps.contains(cause));
            let doubts: Vec<_> =
                doubts.map(|cause| format!("the checkpoint comes from a replay in which {cause}")).collect();
            facts.caveats.extend(doubts.iter().cloned());
            notes.extend(doubts);
        }
        setups.insert(process, past.history.checkpoint(&trace.model, &facts, contents, CallerId(recorder as u32))?);
    }

    let is_kept = |call: &Call| {
        let process: ProcessId = trace.facts.threads[call.thread.index()].process;
        firsts.get(&process).is_some_and(|moment| moment.seq <= call.seq)
    };
    let (rest, mut subset, mut calls, mut start_ns) = (first..Seq(trace.call_count()), Subset::default(), 0, u64::MAX);
    for_each_in(trace, rest.clone(), |call| {
        if is_kept(&call) {
            subset.add(&call);
            (calls, start_ns) = (calls + 1, start_ns.min(call.start_ns));
        }
        Ok(())
    })?;
    let length_ns = setups.values().map(|setup| setup.checkpoint.time_ns).sum();
    let mut now_ns =
        start_ns.checked_sub(length_ns).context("the calls begin too early to put a checkpoint before them")?;
    for (process, setup) in &mut setups {
        setup.delay(now_ns);
        now_ns = setup.checkpoint.time_ns;
        setup.calls.iter().for_each(|call| subset.add(&call.view()));
        calls += setup.calls.len() as u64;
        facts.caveats.extend(setup.caveat.take());
        facts.processes[process.index()].checkpoint = Some(setup.checkpoint.clone());
    }
    facts.edits.extend(pid.map(|pid| format!("trimmed to process {pid}")));
    facts.edits.push(format!("given a checkpoint from a replay in place of its first {first} calls"));
    let numbering = subset.apply(&mut facts);
    rewriter.add_facts(facts)?;
    for mut call in setups.into_values().flat_map(|setup| setup.calls) {
        let renumbered = numbering.of(call.view()).entry;
        (call.thread, call.caller) = (renumbered.thread, renumbered.caller);
        rewriter.add_stored(call)?;
    }
    for_each_in(trace, rest, |call| if is_kept(&call) { rewriter.copy(numbering.of(call)).map(drop) } else { Ok(()) })?;
    rewriter.finish()?;
    Ok(Written { calls, notes })
}
