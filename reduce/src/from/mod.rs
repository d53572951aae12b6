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
use hiptape_state::history::{Contents, Setup};
use memory::Past;
use moments::Moment;
use std::collections::BTreeMap;
use std::io::Write;

pub struct Written {
    pub calls: u64,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// Each process's checkpoint, and the facts with what those need.
struct Beginning {
    firsts: BTreeMap<ProcessId, Moment>,
    setups: BTreeMap<ProcessId, Setup>,
    facts: Facts,
    notes: Vec<String>,
}

#[derive(Debug)]
struct Unreached(Seq, String);

impl std::fmt::Display for Unreached {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "the replay does not reach call {}: {}", self.0, self.1)
    }
}

impl Beginning {
    fn at(
        firsts: BTreeMap<ProcessId, Moment>,
        seq: Seq,
        replay: &mut Replay,
        rewriter: &mut Rewriter<impl Write>,
    ) -> Result<Self> {
        let trace = replay.trace;
        let (mut facts, mut notes, mut setups) = (trace.facts.clone(), Vec::new(), BTreeMap::new());
        let recorder = facts.callers.iter().position(|path| path == RECORDER).unwrap_or(facts.callers.len());
        facts.callers.extend((recorder == facts.callers.len()).then(|| RECORDER.into()));
        for (&process, moment) in &firsts {
            notes.extend(
                moment.obstacle.map(|why| format!("it begins at call {}, since at call {seq} {why}", moment.seq)),
            );
            let mut past = Past::of(trace, process, moment.seq)?;
            let (parts, mut contents) = (past.parts(trace, &mut facts)?, Contents::default());
            if !trace.header.light && past.needs_replay(&parts) {
                let (report, read) =
                    contents_before(replay, moment.seq, &parts, &mut |bytes| Ok(rewriter.store(bytes)?[0]))?;
                contents = read.with_context(|| Unreached(moment.seq, report.on_one_line()))?;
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
        Ok(Self { firsts, setups, facts, notes })
    }
}

/// Keeps `seq` and all that follows it, of all processes or of one.
pub fn write(replay: &mut Replay, seq: Seq, pid: Option<u32>, out: impl Write) -> Result<Written> {
    let trace = replay.trace;
    ensure!(
        seq.0 < trace.call_count(),
        "there is no call {seq}: the trace has {}, which count from 0",
        trace.call_count()
    );
    // The libraries' own memory is needed too.
    replay.options.level = Some(Level::Hip);
    let mut rewriter = Rewriter::new(trace, out, &trace.header, &Facts::default())?;
    let mut take = |firsts| Beginning::at(firsts, seq, replay, &mut rewriter);
    // Work that is queued there may be the very work that faults or hangs.
    let Beginning { firsts, mut setups, mut facts, notes } =
        take(moments::find(trace, seq, pid, moments::next_wait_never_returns(trace, seq)?)?).or_else(|error| {
            if error.is::<Unreached>() { take(moments::find(trace, seq, pid, true)?) } else { Err(error) }
        })?;
    let first = firsts.values().map(|moment| moment.seq).min().context("no call would be left")?;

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
