//! What is known of the calls that set the nodes of living graphs.

use hiptape_formats::ids::Seq;
use hiptape_state::{Graph, Node, State};
use rustc_hash::{FxHashMap, FxHashSet};

const MIN_SWEEP: usize = 1 << 12;

#[derive(Clone, Debug)]
pub struct ByNode<T> {
    /// By [`Node::set_by`].
    pub known: FxHashMap<Seq, T>,
    sweep_at: usize,
}

impl<T> Default for ByNode<T> {
    fn default() -> Self {
        Self { known: FxHashMap::default(), sweep_at: MIN_SWEEP }
    }
}

impl<T> ByNode<T> {
    pub fn get(&self, node: &Node) -> Option<&T> {
        self.known.get(&node.set_by)
    }

    /// Now and then drops what belongs to graphs that are gone. Returns whether it did.
    pub fn sweep(&mut self, state: &State) -> bool {
        let is_due = self.known.len() >= self.sweep_at;
        if is_due {
            let mut alive = FxHashSet::default();
            Graph::for_each_once(state.graphs.all(), |_| true, |node| _ = alive.insert(node.set_by));
            self.known.retain(|seq, _| alive.contains(seq));
            self.sweep_at = MIN_SWEEP.max(2 * alive.len());
        }
        is_due
    }
}
