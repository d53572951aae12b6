//! What each kernel node of a graph was handed.

use hiptape_formats::ids::Seq;
use hiptape_state::{Graph, Graphs};
use rustc_hash::{FxHashMap, FxHashSet};

const MIN_SWEEP: usize = 1 << 12;

#[derive(Default)]
pub struct Handed {
    /// The pointers to watched memory among its arguments.
    pub given: Vec<u64>,
    /// Kept only for samples.
    pub args: Vec<u8>,
}

#[derive(Default)]
pub struct KernelNodes {
    /// By the call that set the node.
    handed: FxHashMap<Seq, Handed>,
    /// At this many, those of graphs that are gone are dropped.
    sweep_at: usize,
}

impl KernelNodes {
    /// The calls from `oldest_open` on may not have made their nodes yet.
    pub fn insert(&mut self, call: Seq, handed: Handed, graphs: &Graphs, oldest_open: Seq) {
        if self.handed.len() >= self.sweep_at.max(MIN_SWEEP) {
            let mut alive = FxHashSet::default();
            Graph::for_each_once(graphs.all(), |_| true, |node| _ = alive.insert(node.set_by));
            self.handed.retain(|call, _| *call >= oldest_open || alive.contains(call));
            self.sweep_at = 2 * alive.len().max(self.handed.len());
        }
        self.handed.insert(call, handed);
    }

    pub fn get(&self, call: Seq) -> Option<&Handed> {
        self.handed.get(&call)
    }
}

/// Set in the call of each node that RCCL has made. Those touch none of the program's host memory.
pub const NETWORKS: u64 = 1 << 63;
