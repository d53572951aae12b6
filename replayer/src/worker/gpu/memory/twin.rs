//! Ordinary device memory lies in the replayer's blocks, so the recorded call makes only a tiny allocation: its twin.
//! Calls that free the memory or ask about it get the twin, so their statuses and waits are the runtime's own. Whatever
//! access HIP gives to the twin, the block gets too.

use crate::worker::gpu::hsa::interface::Agent;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The size to which a twin's extents are cut.
pub const TWIN_EXTENT: u64 = 16;

#[derive(Clone, Debug)]
pub struct Twin {
    pub live: Range<u64>,
}

impl Twin {
    fn size(&self) -> u64 {
        self.live.end - self.live.start
    }

    /// What stands for an address in the allocation `whole`: the start for the start, and else a place inside.
    pub fn address(&self, whole: &Range<u64>, recorded: u64) -> u64 {
        let offset = recorded - whole.start;
        self.live.start + if self.size() >= whole.end - whole.start { offset } else { offset.min(1) }
    }

    /// What stands for a count of bytes from there: one that ends before the end, at it or past it alike.
    pub fn count(&self, whole: &Range<u64>, recorded: u64, count: u64) -> u64 {
        let (left, left_here) = (whole.end - recorded, self.live.end - self.address(whole, recorded));
        match count.checked_sub(left) {
            Some(excess) => left_here.saturating_add(excess),
            None => count.min(left_here - 1),
        }
    }

    /// An address from which a copy or a fill overruns the twin as it did the allocation.
    pub fn as_near_the_end(&self, whole: &Range<u64>, recorded: u64) -> u64 {
        self.live.end - (whole.end - recorded).min(self.size())
    }
}

/// Which GPUs HIP has let at the twins.
#[derive(Default)]
pub struct TwinAccess {
    /// The recorded start of each twin's allocation.
    owners: BTreeMap<u64, u64>,
    /// From each start to its end, and the agents. A pool keeps what it has opened, and hands it out again.
    opened: BTreeMap<u64, (u64, BTreeSet<Agent>)>,
}

impl TwinAccess {
    /// Returns the agents that have access already.
    pub fn add(&mut self, twin: &Twin, recorded: u64) -> Vec<Agent> {
        let start = twin.live.start;
        self.owners.insert(start, recorded);
        let around = self.opened.range(..=start).next_back().filter(|(_, (end, _))| start < *end);
        around.into_iter().flat_map(|(_, (_, agents))| agents).copied().collect()
    }

    pub fn remove(&mut self, twin: &Twin, is_pooled: bool) {
        self.owners.remove(&twin.live.start);
        if !is_pooled {
            self.opened.remove(&twin.live.start);
        }
    }

    /// Returns the recorded starts of the allocations whose twins this opens.
    pub fn grant(&mut self, range: Range<u64>, agent: Agent) -> Vec<u64> {
        let (end, agents) = self.opened.entry(range.start).or_default();
        *end = range.end;
        agents.insert(agent);
        self.owners.range(range).map(|(_, &recorded)| recorded).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_ends_on_the_same_side_of_the_twins_end() {
        let (twin, whole) = (Twin { live: 100..116 }, 5000..9000);
        let end = |address, count| twin.address(&whole, address) + twin.count(&whole, address, count);
        assert_eq!([end(5000, 4000), end(6000, 3000), end(8999, 1)], [116; 3]);
        assert_eq!([end(5000, 3999), end(6000, 8), end(6000, 0)], [115, 109, 101]);
        assert_eq!([end(5000, 4001), end(8996, 8)], [117, 120]);
    }
}
