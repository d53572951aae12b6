//! How far the runs of host functions have come, in the recording and here.

use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{Blocks, BlocksBuf, Content};
use rustc_hash::FxHashSet;

/// A block: its call, whether it is of the entry, and its place there.
pub type BlockKey = (Seq, bool, usize);

#[derive(Default)]
pub struct HostRuns {
    /// How many runs the calls so far have queued, and how many of those had ended by now in the recording.
    pub queued: u64,
    pub ended: u64,
    /// How many were running at this point of the recording.
    pub open: u32,
    /// Those that went ahead, until their last turn. Between their turns they count in `open_early`.
    pub early: FxHashSet<Seq>,
    pub open_early: u32,
    /// How many had been queued when a graph with branches was last launched.
    pub overtaken: u64,
    pub taken_along: FxHashSet<BlockKey>,
}

impl HostRuns {
    pub fn is_any_due(&self) -> bool {
        self.queued > self.ended
    }

    /// Whether work that a host function was holding back at this point of the recording may have run here.
    pub fn has_let_work_go(&self) -> bool {
        self.open_early > 0 || self.open > 0 && self.ended < self.overtaken
    }

    /// Those of a turn's blocks that no run has taken along. `None` if that is all of them.
    pub fn left_of(&self, seq: Seq, is_entry: bool, blocks: Blocks) -> Option<BlocksBuf> {
        (!self.taken_along.is_empty())
            .then(|| keep(blocks, |index| !self.taken_along.contains(&(seq, is_entry, index))))
    }
}

/// The blocks whose places pass, and the marks that those may need.
pub fn keep(blocks: Blocks, is_kept: impl Fn(usize) -> bool) -> BlocksBuf {
    let mut kept = BlocksBuf::new();
    for (index, block) in blocks.iter().enumerate() {
        if matches!(block.content, Content::Given | Content::Late(_)) || is_kept(index) {
            kept.push(block.address, block.content);
        }
    }
    kept
}
