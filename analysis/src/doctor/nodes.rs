//! The memory that each graph node was given, as it was when the node got its parameters.

use super::buffers::Buffers;
use super::site::Site;
use super::touches::Touch;
use super::visit::Visit;
use hiptape_formats::ids::Seq;
use hiptape_state::{Graph, Node};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

const MIN_SWEEP: usize = 1 << 12;

/// What one call put into a graph.
#[derive(Clone)]
pub struct Given {
    pub site: Site,
    pub touches: Vec<Touch>,
}

#[derive(Clone, Default)]
pub struct NodeTouches {
    /// By [`Node::set_by`].
    given: FxHashMap<Seq, Arc<Given>>,
    /// At this many, those of graphs that are gone are dropped.
    sweep_at: usize,
}

impl NodeTouches {
    pub fn remember(&mut self, visit: &Visit, touches: &[Touch], buffers: &mut Buffers) {
        if touches.is_empty() && visit.site.symbol.is_none() {
            return;
        }
        touches.iter().for_each(|touch| buffers.keep_for_node(touch.buffer));
        let new = || Arc::new(Given { site: visit.site, touches: Vec::new() });
        Arc::make_mut(self.given.entry(visit.site.seq).or_insert_with(new)).touches.extend(touches);
        if self.given.len() >= self.sweep_at.max(MIN_SWEEP) {
            let mut alive = FxHashSet::default();
            Graph::for_each_once(visit.seen.process.state.graphs.all(), |_| true, |node| _ = alive.insert(node.set_by));
            self.given.retain(|seq, _| alive.contains(seq));
            self.sweep_at = 2 * alive.len();
            let needed = self.given.values().flat_map(|given| &given.touches).map(|touch| touch.buffer);
            buffers.release_from_nodes(&needed.collect());
        }
    }

    pub fn get(&self, node: &Node) -> Option<&Given> {
        self.given.get(&node.set_by).map(Arc::as_ref)
    }

    /// For each node that a launch of the graph runs.
    pub fn for_each(&self, graph: &Graph, mut visit: impl FnMut(&Given)) {
        Graph::for_each_once([graph], Node::runs, |node| self.get(node).into_iter().for_each(&mut visit));
    }
}
