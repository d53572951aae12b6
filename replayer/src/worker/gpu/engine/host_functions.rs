//! Replays the runs of host functions: at their turns, or ahead of them when nothing else can go on.
//!
//! Blocks tell how host memory changed, in the recorded order. So a run that goes ahead takes along every earlier block
//! about the memory that it read or wrote, and those are left out when their own turns come.

use super::Engine;
use crate::calls::schedule::{Entry, Schedule, Turn};
use crate::protocol::event::{ENDED_EARLY, Event};
use crate::worker::gpu::host_functions;
use crate::worker::host_bytes::Moment;
use crate::worker::host_runs::{BlockKey, keep};
use anyhow::Result;
use hiptape_formats::api::Action;
use hiptape_formats::bytes::word;
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{Block, Blocks, Content};
use hiptape_state::Step;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

fn blocks_of(turn: &Turn) -> Blocks<'_> {
    if turn.is_start { turn.entry.call().inputs } else { turn.entry.call().outputs() }
}

/// A block about host memory whose turn is still to come.
struct Coming<'a> {
    key: BlockKey,
    block: Block<'a>,
    range: Range<u64>,
    /// The GPU wrote it, or may have.
    is_result: bool,
}

impl Engine {
    pub fn has_unended_stubs(&self) -> bool {
        self.host_runs.is_any_due() && host_functions::returned() < self.host_runs.queued
    }

    /// Whether taking a turn now may wait for the GPU, to make room or for a result in host memory.
    pub fn may_wait_in(&mut self, turn: &Turn) -> bool {
        let is_change = |it: &Coming| it.is_result && matches!(it.block.content, Content::Changed(_));
        let results: Vec<_> = self.coming(turn).filter(is_change).collect();
        let is_missing =
            results.into_iter().any(|it| self.host_bytes.can_be_written(it.range) && !self.holds(it.block));
        let exchanges = turn.entry.function().is_some_and(|function| function.library.is_networked());
        let is_full = exchanges && (self.collectives.waits || self.collectives.parcels.are_too_many());
        is_missing && !self.fences.are_passed() || is_full || turn.is_start && self.may_wait_for_room(&turn.entry)
    }

    /// HIP 7.2 can start a graph's branch before the earlier work of its stream, and a replay holds host functions up.
    pub fn note_overtaking(&mut self, steps: &[Step]) {
        let graphs = &self.follower.state.graphs;
        let has_branches = |step: &Step| match step.action {
            Action::LaunchesGraph { exec } if step.runs() => graphs.get(exec).is_some_and(|it| it.has_branches()),
            _ => false,
        };
        let is_noted = self.host_runs.overtaken == self.host_runs.queued;
        if !is_noted && self.host_runs.is_any_due() && steps.iter().any(has_branches) {
            self.host_runs.overtaken = self.host_runs.queued;
            let seq = self.reporter.progress().seq();
            self.reporter.send_once("overtaken", || {
                Event::Caveat(format!(
                    "a graph with branches was launched (call {seq}) before a host function had run, and HIP can start a branch too early"
                ))
            });
        }
    }

    pub fn went_ahead(&self, run: &Entry) -> bool {
        self.host_runs.early.contains(&run.call().seq)
    }

    pub fn run_host_function(&mut self, entry: &Entry, is_start: bool) {
        let (call, went_ahead) = (entry.call(), self.went_ahead(entry));
        self.reporter.progress().calls.fetch_add(is_start.into(), Relaxed);
        self.require_end(entry);
        let uses_memory = !call.inputs.0.is_empty() || !call.outputs().0.is_empty();
        if uses_memory && !went_ahead && host_functions::has_passed(word(call.args)) {
            let doubt =
                format!("the replay had to wait for the GPU before the turn of a host function (call {})", call.seq);
            self.reporter.send_once("passed", || Event::Doubt(doubt));
        }
        self.host_runs.open += u32::from(is_start);
        self.host_runs.open_early += u32::from(went_ahead && is_start);
        self.host_blocks(entry, if is_start { Moment::Entry } else { Moment::HostFunctionExit });
        if is_start {
            return;
        }
        let runs = &mut self.host_runs;
        (runs.ended, runs.open) = (runs.ended + 1, runs.open - 1);
        if !runs.early.remove(&call.seq) {
            return host_functions::release(word(call.args));
        }
        runs.open_early -= 1;
        if runs.early.is_empty() {
            runs.taken_along.clear();
        }
    }

    fn require_end(&self, entry: &Entry) {
        if entry.call().exit.is_none() {
            let seq = entry.call().seq;
            self.reporter.stop([Event::Doubt(format!(
                "the program's own host function never returned (call {seq}), and a trace does not hold its code"
            ))]);
        }
    }

    /// Replays the rest of a host function's next run now. `ahead` holds the turns to come.
    pub fn run_ahead(&mut self, id: u64, mut ahead: Schedule) -> Result<()> {
        let (mut turns, mut start) = (Vec::new(), None);
        while let Some(turn) = ahead.take()? {
            let entry = &turn.entry;
            let is_own = entry.is_host_function() && word(entry.call().args) == id && !self.went_ahead(entry);
            if is_own {
                self.require_end(entry);
            }
            if is_own && turn.is_start {
                start.get_or_insert(turns.len());
            }
            let run = (is_own && !turn.is_start).then(|| entry.call().seq);
            if is_own || entry.within.is_none() && self.coming(&turn).next().is_some() {
                turns.push(turn);
            }
            if let Some(run) = run {
                self.host_runs.early.insert(run);
                self.host_runs.open_early += u32::from(start.is_none());
                self.take_along(run, &turns, start.unwrap_or(0));
                break;
            }
        }
        host_functions::release(id);
        Ok(())
    }

    /// Those of a turn's blocks that are about memory which exists already.
    fn coming<'a>(&self, turn: &'a Turn) -> impl Iterator<Item = Coming<'a>> {
        let (blocks, mut given) = (blocks_of(turn), None);
        blocks.iter().enumerate().filter_map(move |(index, block)| {
            let key = (turn.entry.call().seq, turn.is_start, index);
            let (range, is_result) = match block.content {
                Content::Given => return given.replace(block.address).and(None),
                Content::Watched(len) => (block.address..block.address + len, false),
                Content::Upload(_) => (block.range(), false),
                Content::ReadBack(_) => (block.range(), true),
                Content::Changed(_) => (block.range(), self.host_bytes.may_be_result(block.address, given)),
                _ => return None,
            };
            let exists = self.memory.addresses.watched(&range).is_some();
            (exists && !self.host_runs.taken_along.contains(&key)).then_some(Coming { key, block, range, is_result })
        })
    }

    /// Acts on the blocks of `run`, and on all that they build on. It lasted from the turn at `start` to the last.
    fn take_along(&mut self, run: Seq, turns: &[Turn], start: usize) {
        let coming: Vec<_> = turns.iter().flat_map(|turn| self.coming(turn)).collect();
        let mut taken = FxHashSet::default();
        for (index, own) in coming.iter().enumerate().filter(|(_, it)| it.key.0 == run) {
            let mut touched = Ranges::from_iter([own.range.clone()]);
            let overlaps = |it: &&Coming| {
                let overlaps = touched.within(it.range.clone()).next().is_some();
                touched.extend(overlaps.then(|| it.range.clone()));
                overlaps
            };
            let chain: Vec<_> = coming[..=index].iter().rev().filter(overlaps).collect();
            // The run's blocks also hold what other threads and streams did meanwhile, which may not have happened yet.
            let last_result = chain.iter().find(|it| it.is_result);
            let is_own = match own.block.content {
                Content::ReadBack(_) => true,
                _ => !own.is_result && last_result.is_none_or(|it| self.holds(it.block)),
            };
            taken.extend(chain.iter().filter(|_| is_own).map(|it| it.key));
        }
        let during = turns[start..].iter().filter(|turn| !turn.is_start || turn.entry.call().seq != run);
        if during.flat_map(|turn| self.coming(turn)).any(|it| !taken.contains(&it.key)) {
            self.reporter.send_once("ahead", || {
                Event::Caveat(format!(
                    "a host function (call {run}) {ENDED_EARLY}, and host memory had changed while it ran"
                ))
            });
        }
        for turn in turns {
            let (seq, is_entry) = (turn.entry.call().seq, turn.is_start);
            let moment = match turn.entry.is_host_function() {
                _ if is_entry => Moment::Entry,
                true => Moment::HostFunctionExit,
                false => Moment::Exit,
            };
            let blocks = keep(blocks_of(turn), |index| taken.contains(&(seq, is_entry, index)));
            self.apply_blocks(blocks.blocks(), &turn.entry, turn.time, moment, false);
        }
        self.host_runs.taken_along.extend(taken);
    }

    /// Whether memory holds a block's bytes now.
    fn holds(&mut self, block: Block) -> bool {
        let recorded = block.content.data().and_then(|data| self.blobs.read(data).ok());
        let live = self.memory.addresses.watched(&block.range());
        // SAFETY: the memory stays mapped while the table is locked.
        recorded.zip(live).is_some_and(|(recorded, live)| unsafe { *live == *recorded })
    }
}
