//! Ordinary device memory lies in the replayer's blocks, so the recorded call makes only a tiny allocation: its twin.
//! Calls that free the memory or ask about it get the twin, so their statuses and waits are the runtime's own. Whatever
//! access HIP gives to the twin, the block gets too.

use crate::worker::gpu::hsa::interface::Agent;
use crate::worker::memory::twin::Twin;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The size to which a twin's extents are cut.
pub const TWIN_EXTENT: u64 = 16;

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
