//! What experiments yield, and what that does to the verdict.

use super::hand_over::Buffer;
use super::lab::{Finding, Lab, Log};
use super::nan::plan::FirstWrites;
use super::outputs::Compared;
use super::setup::Setup;
use crate::calls::clues::Clues;
use crate::calls::lookup::{name_of_call, symbol_name, with_call};
use crate::controller::attempts::Replay;
use crate::controller::report::{Culprit, Hit};
use crate::controller::verdict::Tally;
use crate::protocol::difference::Difference;
use crate::protocol::event::ENDED_EARLY;
use anyhow::Result;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::{Call, Trace};

/// What all the labs of one run have yielded.
#[derive(Default)]
pub struct Results {
    pub finding: Option<Finding>,
    pub logs: Vec<Log>,
    pub buffers: Vec<Vec<Buffer>>,
    pub without_room: u64,
    pub hits: Vec<(Difference, Culprit)>,
    pub first_writes: FirstWrites,
    pub compared: Compared,
    pub warnings: Vec<(Culprit, String)>,
    pub nan_read_back: Option<Seq>,
    passed_over: usize,
    unexplained: Option<Seq>,
    suspect: Option<Culprit>,
    alone: u64,
    together: u64,
    unrolled: u64,
    replaced: u64,
}

pub fn name(trace: &Trace, culprit: &mut Culprit) -> Result<()> {
    let names = |call: Call| (trace.model[call.function].name.clone(), symbol_name(trace, &call));
    (culprit.call, culprit.kernel) = with_call(trace, culprit.described_by, names)?;
    Ok(())
}

impl Results {
    /// Replays for the experiments of a setup.
    pub fn of(replay: &mut Replay, setup: &Setup) -> Result<(Tally, Self)> {
        let trace = replay.trace;
        let clues = if setup.follows_writes() { Clues::of_each_process(trace)? } else { Vec::new() };
        let new_lab = |process: ProcessId| Lab::new(setup, trace, process, clues.get(process.index()));
        let (tally, labs) = replay.steer(&setup.manner(), &new_lab)?;
        let mut all = Self::default();
        for yielded in labs.into_iter().map(Lab::end) {
            all.hits.extend(yielded.caught.hits);
            all.first_writes.extend(yielded.caught.first_writes);
            all.passed_over += yielded.caught.passed_over;
            all.unexplained = all.unexplained.or(yielded.caught.unexplained);
            all.nan_read_back = all.nan_read_back.or(yielded.caught.read_back);
            all.compared.absorb(yielded.compared);
            all.finding = all.finding.into_iter().chain(yielded.finding).min_by_key(|finding| finding.difference.seq);
            all.warnings.extend(yielded.warnings);
            all.logs.extend(yielded.log);
            all.buffers.extend(yielded.buffers);
            all.suspect = all.suspect.or(yielded.suspect);
            all.without_room += yielded.without_room;
            all.alone += yielded.alone;
            all.together += yielded.together;
            all.unrolled += yielded.counts.unrolled_graphs;
            all.replaced += yielded.counts.replaced_launches;
        }
        all.hits.sort_by_key(|(_, culprit)| culprit.seq);
        let first_hit = all.hits.first().cloned().map(|(difference, it)| Finding { difference, culprit: Some(it) });
        all.finding = all.finding.into_iter().chain(first_hit).min_by_key(|finding| finding.difference.seq);
        Ok((tally, all))
    }

    /// Empty unless they were asked for.
    pub fn list_hits(&mut self, trace: &Trace, setup: &Setup) -> Result<Vec<Hit>> {
        let is_wanted = setup.nan.as_ref().is_some_and(|plan| plan.search.lists_all);
        let hit = |(difference, mut culprit): (Difference, Culprit)| {
            name(trace, &mut culprit)?;
            Ok(Hit { message: difference.message.unwrap_or_default(), culprit })
        };
        self.hits.drain(..).filter(|_| is_wanted).map(hit).collect()
    }

    /// Says what was done and found. A finding takes the place of the first difference.
    pub fn weigh(mut self, trace: &Trace, setup: &Setup, tally: &mut Tally) -> Result<Option<Culprit>> {
        if tally.calls > 0 {
            self.say_what_was_done(setup, tally);
        }
        tally.notes.extend(self.warnings.iter().map(|(_, text)| format!("warning: {text}")));
        let mut culprit = self.suspect.take();
        if let Some(Finding { mut difference, culprit: blamed }) = self.finding {
            difference.call = name_of_call(trace, difference.seq)?;
            if tally.difference.is_none() && setup.follows_writes() {
                // All that was read back is as recorded, although the experiment had host functions end early.
                tally.notes.extend(tally.caveats.extract_if(.., |caveat| caveat.contains(ENDED_EARLY)));
            }
            if let Some(Difference { seq, call, .. }) = tally.difference.replace(difference) {
                tally.notes.push(format!("the replay also differs from the recording, first at call {seq} ({call})"));
            }
            culprit = blamed;
        }
        if let Some(culprit) = &mut culprit {
            name(trace, culprit)?;
            if let (Culprit { seq, described_by, .. }, true) =
                (&*culprit, setup.nan.is_some() && culprit.seq != culprit.described_by)
            {
                tally.notes.push(format!("`hiptape trim --only {seq} --node {described_by}` cuts this node out"));
            }
            let found = tally.difference.as_mut().filter(|difference| difference.message.is_some());
            if let Some(bytes) = found.and_then(|difference| difference.bytes.as_mut()) {
                (bytes.last_kernel, bytes.last_kernel_seq) = (culprit.kernel.clone(), Some(culprit.seq));
            }
        }
        Ok(culprit)
    }

    fn say_what_was_done(&self, setup: &Setup, tally: &mut Tally) {
        let (alone, together) = (self.alone, self.together);
        if setup.waits() && self.finding.is_none() && self.suspect.is_none() {
            tally.notes.push("each operation was waited for, which can hide a race between streams".into());
            if let Some(plan) = &setup.nan {
                let what = if plan.search.infinities { "NaN or infinity" } else { "NaN" };
                tally.notes.push(format!("no new {what} was found after {} launches", alone + together));
                tally.notes.extend(self.unexplained.map(|seq| {
                    format!("call {seq} reads back a {what} that no kernel was seen to make: it may have been uploaded, or written before --from or through a pointer in memory")
                }));
            }
            if setup.guard.is_some() {
                tally.notes.push(format!("no write past an allocation's end was found after {alone} launches"));
            }
        }
        if let passed_over @ 1.. = self.passed_over {
            tally.notes.push(format!(
                "launches that were passed over, since what may be their NaNs had reached none that the program read back: {passed_over}"
            ));
        }
        if together > 0 {
            let text = format!("{together} launches could not be waited for by themselves, since a stream was held up");
            match setup.guard {
                Some(_) => tally.unproven.push(text + ", and were not guarded"),
                None => tally.notes.push(text),
            }
        }
        if setup.graphs_as_launches {
            let count = self.unrolled;
            tally.notes.push(format!("launches of graphs that were run node by node: {count}"));
        }
        match self.replaced {
            _ if setup.substitutes.is_empty() => {}
            0 => tally.unproven.push("the kernel that was to be replaced never ran".into()),
            count => tally.notes.push(format!("launches that ran a replacement, and not the recorded kernel: {count}")),
        }
    }
}
