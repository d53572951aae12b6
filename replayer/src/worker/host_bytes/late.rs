//! The recorder compares only a part of large host memory at most launches. A change that it finds later may be the CPU's,
//! and the recorded kernels may have read it. Here they have not, so a difference would not be their fault.

use crate::worker::reporter::Reporter;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{Blocks, Content, Unseen};
use std::ops::Range;

pub struct Lateness {
    reporter: &'static Reporter,
    unseen: Unseen,
    /// The first launch that may have missed a change. It stays once such a change has been found.
    since: Option<Seq>,
    has_missed: bool,
    /// The late parts of the next change.
    parts: Vec<Range<u64>>,
}

/// Whether `memory`, which lies at `address`, is not as `new` in any of these parts.
pub fn differs(parts: impl IntoIterator<Item = Range<u64>>, address: u64, new: &[u8], memory: &[u8]) -> bool {
    parts.into_iter().any(|part| {
        let [start, end] = [part.start, part.end].map(|at| at.saturating_sub(address).min(new.len() as u64) as usize);
        new[start..end] != memory[start..end]
    })
}

impl Lateness {
    pub fn new(reporter: &'static Reporter) -> Self {
        Self { reporter, unseen: Unseen::Nothing, since: None, has_missed: false, parts: Vec::new() }
    }

    /// Whether the trace holds every change that work could have used so far.
    pub fn is_level(&self) -> bool {
        self.unseen == Unseen::Nothing
    }

    pub fn set(&mut self, unseen: Unseen, seq: Seq) {
        self.unseen = unseen;
        match unseen {
            Unseen::ByLaunch => self.reporter.progress().note_missed_since(Some(*self.since.get_or_insert(seq))),
            Unseen::Nothing => self.acquit(),
            Unseen::ByWait => {}
        }
    }

    /// Whether these blocks bring all that a launch may have missed.
    #[inline]
    pub fn may_end_in(&self, blocks: Blocks) -> bool {
        let catches_up = || blocks.iter().any(|block| block.content == Content::Unseen(Unseen::Nothing));
        self.since.is_some() && !self.has_missed && catches_up()
    }

    /// No launch has missed anything that is still to come.
    pub fn acquit(&mut self) {
        self.since = self.since.filter(|_| self.has_missed);
        self.reporter.progress().note_missed_since(self.since);
    }

    pub fn announce(&mut self, part: Range<u64>) {
        self.parts.push(part);
    }

    /// Takes in a change that is the CPU's for certain.
    pub fn weigh_upload(&mut self) {
        self.has_missed |= self.parts.drain(..).count() > 0;
    }

    /// Takes in any other, once the GPU has had its time to make it here.
    pub fn weigh(&mut self, address: u64, new: &[u8], memory: &[u8]) {
        self.has_missed |= differs(self.parts.drain(..), address, new, memory);
    }
}
