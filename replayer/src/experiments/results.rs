//! What experiments yield, and what that does to the verdict.

use super::hand_over::Buffer;
use super::lab::{Finding, Lab, Log};
use super::setup::Setup;
use crate::calls::lookup::{name_of_call, symbol_name, with_call};
use crate::controller::attempts::Replay;
use crate::controller::report::Culprit;
use crate::controller::verdict::Tally;
use crate::protocol::difference::Difference;
use anyhow::Result;
use hiptape_formats::trace::Trace;

/// What all the labs of one run have yielded.
#[derive(Default)]
pub struct Results {
    pub finding: Option<Finding>,
    pub logs: Vec<Log>,
    pub buffers: Vec<Vec<Buffer>>,
    pub without_room: u64,
    suspect: Option<Culprit>,
    alone: u64,
    together: u64,
    unrolled: u64,
    replaced: u64,
}

impl Results {
    /// Replays for the experiments of a setup.
    pub fn of(replay: &mut Replay, setup: &Setup) -> Result<(Tally, Self)> {
        let (tally, labs) = replay.steer(&setup.manner(), &|process| Lab::new(setup, process))?;
        let mut all = Self::default();
        for yielded in labs.into_iter().map(|lab| lab.yielded) {
            all.finding = all.finding.into_iter().chain(yielded.finding).min_by_key(|finding| finding.difference.seq);
            all.logs.extend(yielded.log);
            all.buffers.extend(yielded.buffers);
            all.suspect = all.suspect.or(yielded.suspect);
            all.without_room += yielded.without_room;
            all.alone += yielded.alone;
            all.together += yielded.together;
            all.unrolled += yielded.counts.unrolled_graphs;
            all.replaced += yielded.counts.replaced_launches;
        }
        Ok((tally, all))
    }

    /// Says what was done and found. A finding takes the place of the first difference.
    pub fn weigh(mut self, trace: &Trace, setup: &Setup, tally: &mut Tally) -> Result<Option<Culprit>> {
        if tally.calls > 0 {
            self.say_what_was_done(setup, tally);
        }
        let mut culprit = self.suspect.take();
        if let Some(Finding { mut difference, culprit: blamed }) = self.finding {
            difference.call = name_of_call(trace, difference.seq)?;
            if let Some(Difference { seq, call, .. }) = tally.difference.replace(difference) {
                tally.notes.push(format!("the replay also differs from the recording, first at call {seq} ({call})"));
            }
            culprit = blamed;
        }
        if let Some(culprit) = &mut culprit {
            culprit.call = name_of_call(trace, culprit.described_by)?;
            culprit.kernel = with_call(trace, culprit.described_by, |call| symbol_name(trace, &call))?;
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
            if let Some(search) = setup.nan {
                let what = if search.infinities { "NaN or infinity" } else { "NaN" };
                tally.notes.push(format!("no new {what} was found after {} launches", alone + together));
            }
            if setup.guard.is_some() {
                tally.notes.push(format!("no write past an allocation's end was found after {alone} launches"));
            }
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
