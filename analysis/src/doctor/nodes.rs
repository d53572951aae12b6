//! The memory that each graph node was given, as it was when the node got its parameters.

use super::buffers::Buffers;
use super::kernel_call::KernelCall;
use super::site::Site;
use super::touches::Touch;
use super::visit::Visit;
use crate::follow::ByNode;
use hiptape_formats::ids::Seq;
use hiptape_state::{Graph, Node};
use std::sync::Arc;

/// What one call put into a graph.
#[derive(Clone)]
pub struct Given {
    pub site: Site,
    pub touches: Vec<Touch>,
    pub kernel: Option<Arc<KernelCall>>,
}

#[derive(Clone, Default)]
pub struct NodeTouches(ByNode<Arc<Given>>);

impl NodeTouches {
    pub fn remember(
        &mut self,
        visit: &Visit,
        (touches, kernel): (&[Touch], Option<Arc<KernelCall>>),
        buffers: &mut Buffers,
        tensors: &mut Buffers,
    ) {
        if touches.is_empty() && visit.site.symbol.is_none() {
            return;
        }
        touches.iter().for_each(|touch| buffers.keep_for_node(touch.buffer));
        touches.iter().filter_map(|touch| touch.tensor).for_each(|tensor| tensors.keep_for_node(tensor));
        let new = || Arc::new(Given { site: visit.site, touches: Vec::new(), kernel });
        Arc::make_mut(self.0.known.entry(visit.site.seq).or_insert_with(new)).touches.extend(touches);
        if self.0.sweep(&visit.seen.process.state) {
            let needed = self.0.known.values().flat_map(|given| &given.touches);
            buffers.release_from_nodes(&needed.clone().map(|touch| touch.buffer).collect());
            tensors.release_from_nodes(&needed.filter_map(|touch| touch.tensor).collect());
        }
    }

    pub fn get(&self, node: &Node) -> Option<&Given> {
        self.0.get(node).map(Arc::as_ref)
    }

    pub fn set_by(&self, call: Seq) -> Option<&Given> {
        self.0.known.get(&call).map(Arc::as_ref)
    }

    /// For each node that a launch of the graph runs.
    pub fn for_each<'a>(&'a self, graph: &Graph, mut visit: impl FnMut(&'a Given)) {
        Graph::for_each_once([graph], Node::runs, |node| self.get(node).into_iter().for_each(&mut visit));
    }
}
