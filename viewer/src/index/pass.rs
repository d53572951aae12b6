//! The pass over a trace that builds the index, a chunk at a time.

use super::{collectives, graphs, memory, notices};
use hiptape_analysis::doctor::Doctor;
use hiptape_analysis::filter::Filter;
use hiptape_analysis::follow::{Ending, Follower, TimedChunk, read_ahead};
use hiptape_analysis::lanes;
use hiptape_analysis::pace::Pace;
use hiptape_analysis::source::Source;
use hiptape_analysis::tables::Tables;
use hiptape_formats::ids::ProcessId;
use std::ops::ControlFlow;
use std::sync::Arc;

/// Reading a call again costs up to this many calls before it, until the checkpoints outgrow their budget.
const CHECKPOINT_CALLS: u64 = 1 << 15;
/// In entries of about 50 bytes.
const MAX_CHECKPOINT_WEIGHT: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Index {
    pub lanes: lanes::Lanes,
    pub(super) tables: Tables,
    pub memory: memory::Memory,
    pub graphs: graphs::Graphs,
    pub collectives: collectives::Collectives,
    pub notices: notices::Notices,
    /// How many calls it has taken in.
    pub calls: u64,
    /// Why it could go no further.
    pub damage: Option<String>,
    pub(super) follower: Follower,

    pub(super) checkpoints: Vec<Arc<Follower>>,
    checkpoint_calls: u64,
    thinnings: u32,
    /// For each chunk, whether a call in it passes the filter, and whether such a call failed or never returned.
    pub(super) chunk_passes: Vec<bool>,
    pub(super) chunk_has_trouble: Vec<bool>,
    /// And whether any call in it is not folded.
    pub(super) chunk_has_unfolded: Vec<bool>,
}

/// An index that is being built.
#[derive(Clone, Default)]
pub(super) struct Pass {
    pub index: Index,
    pub doctor: Doctor,
    /// The doctor's checks take longer than all the rest, so they follow the calls on a thread of their own.
    doctors_follower: Follower,
}

impl Pass {
    /// Takes in the chunks that end by `until`, for as long as `after_each` returns something.
    pub fn advance(
        &mut self,
        source: &Source,
        filter: &Filter,
        until: u64,
        mut after_each: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let end = source.trace.chunks.partition_point(|info| info.seqs.end.0 <= until);
        let indices = self.index.follower.next_chunk()..if self.index.damage.is_none() { end } else { 0 };
        let taken = read_ahead(source, indices, |chunks| {
            for chunk in chunks {
                self.add(source, filter, &chunk?)?;
                if after_each(self).is_none() {
                    return Ok(None);
                }
            }
            Ok(Some(()))
        });
        taken.flatten().unwrap_or_else(|damage| {
            self.index.damage = Some(format!("{damage}; its first {} calls are intact", self.index.calls));
            Some(())
        })
    }

    fn add(&mut self, source: &Source, filter: &Filter, chunk: &TimedChunk) -> std::io::Result<()> {
        let ((mut examine, pace), follower) = (self.doctor.halves(), &mut self.doctors_follower);
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, || self.index.add(source, filter, chunk, pace))?;
            _ = follower.follow(source, chunk, |seen| {
                examine(seen);
                ControlFlow::<()>::Continue(())
            });
            Ok(())
        })
    }
}

impl Index {
    /// A copy to show while the pass goes on. Two whole ones would take most of the viewer's memory.
    pub(super) fn preview(&mut self) -> Self {
        let lanes = std::mem::take(&mut self.lanes);
        let preview = Self { lanes: lanes.outline(), ..self.clone() };
        self.lanes = lanes;
        preview
    }

    fn add(&mut self, source: &Source, filter: &Filter, chunk: &TimedChunk, pace: &mut Pace) {
        self.calls = source.trace.chunks[self.follower.next_chunk()].seqs.end.0;
        let (mut passes, mut has_trouble, mut has_unfolded) = (false, false, false);
        _ = self.follower.follow(source, chunk, |seen| {
            lanes::Span::of_call(seen, filter, |id, span| self.lanes.add(id, span));
            self.lanes.add_ended_range(seen, filter, |_| true);
            pace.add(seen);
            self.tables.add(seen, filter);
            self.memory.add(seen);
            self.collectives.add(seen);
            self.graphs.add(seen, filter);
            has_unfolded |= !seen.is_folded;
            passes = passes || filter.passes_either(seen);
            if seen.ending != Ending::Succeeded && filter.passes_either(seen) {
                self.notices.add(seen);
                has_trouble = true;
            }
            ControlFlow::<()>::Continue(())
        });
        self.chunk_passes.push(passes);
        self.chunk_has_trouble.push(has_trouble);
        self.chunk_has_unfolded.push(has_unfolded);
        self.keep_checkpoint();
    }

    /// Gives spans to the ranges that have not ended. It can then take in no more calls.
    pub(super) fn add_open_ranges(&mut self) {
        for (process, id) in self.follower.processes().iter().zip((0..).map(ProcessId)) {
            for range in process.ranges.open() {
                self.lanes.add_named(lanes::Span::of_range(id, range, range.began), Some(&range.name));
            }
        }
    }

    fn keep_checkpoint(&mut self) {
        if self.calls - self.checkpoint_calls < CHECKPOINT_CALLS << self.thinnings.min(32) {
            return;
        }
        self.checkpoint_calls = self.calls;
        self.checkpoints.push(Arc::new(self.follower.clone()));
        if self.checkpoints.iter().map(|follower| follower.weight()).sum::<usize>() > MAX_CHECKPOINT_WEIGHT {
            self.checkpoints = self.checkpoints.iter().skip(1).step_by(2).cloned().collect();
            self.thinnings += 1;
        }
    }

    /// The last checkpoint from which a chunk can be reached. `None` stands for the trace's start.
    pub(super) fn checkpoint(&self, chunk: usize) -> Option<&Follower> {
        let usable = self.checkpoints.partition_point(|follower| follower.next_chunk() <= chunk);
        self.checkpoints[..usable].last().map(Arc::as_ref)
    }
}
