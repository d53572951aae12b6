//! Follows the calls that capture, build, edit and instantiate graphs.

use crate::graph::{Graph, Node};
use crate::step::{CaptureId, Destination, Step, Stream};
use crate::streams::{Streams, capture_is_over};
use hiptape_formats::api::{Action, Memory, NodeTarget, Nodes};
use hiptape_formats::ids::Seq;
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem::discriminant;
use std::sync::Arc;

/// Child graphs below this depth are left out, which bounds every walk of a trace's graphs.
const MAX_DEPTH: usize = 32;

/// A graph that is being captured has no handle yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum GraphKey {
    Handle(u64),
    Capture(CaptureId),
}

#[derive(Clone, Debug, Default)]
struct Capture {
    /// The nodes that each stream's next work will follow, and that each recorded event stands for.
    tails: FxHashMap<Stream, Vec<usize>>,
    events: FxHashMap<u64, Vec<usize>>,
    /// The graph's handle, once the program knows it.
    handle: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Graphs {
    graphs: FxHashMap<GraphKey, Arc<Graph>>,
    captures: FxHashMap<CaptureId, Capture>,
    /// The graph and the index of each node whose handle the program has seen.
    nodes: Arc<FxHashMap<u64, (u64, usize)>>,
    /// Those handles for each graph. They end with it, and HIP gives them out again.
    handles: Arc<FxHashMap<u64, Vec<u64>>>,
    /// The graph that holds each child graph whose handle the program has seen, and the node's index there.
    parents: FxHashMap<u64, (u64, usize)>,
    lost_track_at: Option<Seq>,
}

impl Graphs {
    /// A graph or an executable graph, as it is now. `None` for one that never got a node.
    pub fn get(&self, handle: u64) -> Option<&Arc<Graph>> {
        self.graphs.get(&GraphKey::Handle(handle))
    }

    /// Every graph and executable graph, and those being captured.
    pub fn all(&self) -> impl Iterator<Item = &Graph> {
        self.graphs.values().map(Arc::as_ref)
    }

    /// The graph that a node handle belongs to, and its index there and in that graph's executables.
    pub fn locate(&self, node: u64) -> Option<(u64, usize)> {
        self.nodes.get(&node).copied()
    }

    /// The first edit that named a node which has no known place, from which on the graphs may not be HIP's.
    /// A program gets such handles from a graph that holds a node which no call shows.
    pub fn lost_track_at(&self) -> Option<Seq> {
        self.lost_track_at
    }

    fn names_unknown_node(&self, action: Action, memory: &dyn Memory) -> bool {
        let is_unknown = |node| self.locate(node).is_none();
        let has_unknown = |nodes: Nodes| nodes.read(memory).any(is_unknown);
        match action {
            Action::RemovesNode { node }
            | Action::EnablesNode { node, .. }
            | Action::NamesChild { node, .. }
            | Action::Node(NodeTarget::Changed { node, .. }) => is_unknown(node),
            Action::AddsEdges { from, to, .. } | Action::RemovesEdges { from, to, .. } => {
                has_unknown(from) || has_unknown(to)
            }
            Action::Node(NodeTarget::Added { after, .. })
            | Action::BeginsCapture { after, .. }
            | Action::SetsCaptureTail { tail: after, .. } => has_unknown(after),
            _ => false,
        }
    }

    pub(super) fn apply(&mut self, seq: Seq, steps: &[Step], memory: &dyn Memory, status: u64, streams: &Streams) {
        let is_external = steps.iter().any(|step| step.action == Action::IsExternal);
        for step in steps {
            if status == 0 && self.names_unknown_node(step.action, memory) {
                self.lost_track_at.get_or_insert(seq);
            }
            match (step.action, step.destination) {
                (Action::EndsCapture { graph }, Destination::Capture(id)) if capture_is_over(status) => {
                    self.name_capture(id, if status == 0 { graph } else { 0 });
                    self.captures.remove(&id);
                    self.graphs.remove(&GraphKey::Capture(id));
                }
                _ if status != 0 => {}
                (Action::Node(target), _) => self.set_node(seq, target, self.node(seq, steps), memory),
                (_, Destination::Capture(id)) => self.capture(id, seq, step, is_external, memory),
                (Action::BeginsCapture { graph, after }, _) => {
                    let tails = FxHashMap::from_iter([(step.stream, self.indices(after, graph, memory))]);
                    let handle = (graph != 0).then_some(graph);
                    self.captures.insert(streams.next_capture(), Capture { tails, handle, ..Capture::default() });
                }
                (Action::WaitsForEvent { event }, Destination::Stream) => {
                    streams
                        .capture_of_event(event)
                        .into_iter()
                        .for_each(|id| self.capture(id, seq, step, false, memory));
                }
                (action, _) => self.edit(action, memory),
            }
        }
    }

    fn node(&self, seq: Seq, steps: &[Step]) -> Node {
        let is_content =
            |action: &Action| action.is_work() || matches!(action, Action::Allocates { .. } | Action::Frees { .. });
        let work: Vec<_> = steps.iter().map(|step| step.action).filter(is_content).collect();
        let child = work.iter().find_map(|action| match action {
            Action::Embeds { graph } | Action::LaunchesGraph { exec: graph } => self.get(*graph).cloned(),
            _ => None,
        });
        Node { work, child: child.filter(|child| child.depth < MAX_DEPTH), set_by: seq, ..Node::default() }
    }

    /// Changes a graph, and the node that embeds it if the program reached it through one.
    fn change<T>(&mut self, key: GraphKey, change: impl FnOnce(&mut Graph) -> T) -> T {
        let result = change(Arc::make_mut(self.graphs.entry(key).or_default()));
        let GraphKey::Handle(mut handle) = key else { return result };
        for _ in 0..MAX_DEPTH {
            let Some(&(parent, index)) = self.parents.get(&handle) else { break };
            let child = self.get(handle).filter(|child| child.depth < MAX_DEPTH).cloned();
            Arc::make_mut(self.graphs.entry(GraphKey::Handle(parent)).or_default())
                .put(index, |node| node.child = child);
            handle = parent;
        }
        result
    }

    fn indices(&self, nodes: Nodes, graph: u64, memory: &dyn Memory) -> Vec<usize> {
        let len = self.get(graph).map_or(0, |graph| graph.nodes.len());
        let located = nodes.read(memory).filter_map(|node| self.locate(node));
        located.filter(|&(owner, index)| owner == graph && index < len).map(|(_, index)| index).collect()
    }

    fn set_node(&mut self, seq: Seq, target: NodeTarget, mut new: Node, memory: &dyn Memory) {
        match target {
            NodeTarget::Added { node, graph, after } => {
                new.after = self.indices(after, graph, memory);
                let index = self.change(GraphKey::Handle(graph), |graph| graph.push(new));
                self.name(graph, [(node, index)]);
            }
            // Not even its graph is known.
            NodeTarget::Changed { node, exec: 0 } if self.locate(node).is_none() => {}
            NodeTarget::Changed { node, exec } => {
                let (owner, index) = self.locate(node).unwrap_or((0, usize::MAX));
                let handle = if exec == 0 { owner } else { exec };
                let kind = |node: &Node| node.work.first().map(discriminant);
                let old = self.get(handle).and_then(|graph| graph.nodes.get(index));
                if old.is_some_and(|old| kind(old) == kind(&new)) {
                    let change = |old: &mut Node| (old.work, old.child, old.set_by) = (new.work, new.child, seq);
                    self.change(GraphKey::Handle(handle), |graph| graph.put(index, change));
                } else {
                    // Its place is unknown, but its work will run.
                    self.change(GraphKey::Handle(handle), |graph| graph.push(new));
                    self.lost_track_at.get_or_insert(seq);
                }
            }
        }
    }

    fn name(&mut self, graph: u64, nodes: impl IntoIterator<Item = (u64, usize)>) {
        for (node, index) in nodes {
            if Arc::make_mut(&mut self.nodes).insert(node, (graph, index)).is_none_or(|(old, _)| old != graph) {
                Arc::make_mut(&mut self.handles).entry(graph).or_default().push(node);
            }
        }
    }

    /// HIP has listed the nodes that `expected` picks, or the first of them. With no array, it has only counted them.
    fn take_list(&mut self, graph: u64, list: Nodes, memory: &dyn Memory, expected: impl FnOnce(&Graph) -> Vec<usize>) {
        let Some(expected) = self.get(graph).filter(|graph| !graph.is_miscounted).map(|graph| expected(graph)) else {
            return;
        };
        let count = expected.len() as u64;
        if list.count > count || list.address == 0 && list.count < count {
            return self.change(GraphKey::Handle(graph), |graph| graph.is_miscounted = true);
        }
        let is_new = |(node, _): &(u64, usize)| self.locate(*node).is_none_or(|(owner, _)| owner != graph);
        let new: Vec<_> = list.read(memory).zip(expected).filter(is_new).collect();
        self.name(graph, new);
    }

    fn destroy(&mut self, graph: u64) {
        let mut gone = vec![graph];
        while let Some(graph) = gone.pop() {
            self.graphs.remove(&GraphKey::Handle(graph));
            gone.extend(self.parents.extract_if(|_, (parent, _)| *parent == graph).map(|(child, _)| child));
            if !self.handles.contains_key(&graph) {
                continue;
            }
            for node in Arc::make_mut(&mut self.handles).remove(&graph).into_iter().flatten() {
                if self.locate(node).is_some_and(|(owner, _)| owner == graph) {
                    Arc::make_mut(&mut self.nodes).remove(&node);
                }
            }
        }
    }

    fn capture(&mut self, id: CaptureId, seq: Seq, step: &Step, is_external: bool, memory: &dyn Memory) {
        if let Action::NamesCapture { graph, .. } = step.action {
            self.name_capture(id, graph);
        }
        let Some(mut capture) = self.captures.remove(&id) else { return };
        let tail = capture.tails.entry(step.stream).or_default();
        match step.action {
            Action::RecordsEvent { event } if !is_external => _ = capture.events.insert(event, tail.clone()),
            Action::WaitsForEvent { event } if !is_external => {
                tail.extend(capture.events.get(&event).into_iter().flatten())
            }
            Action::NamesCapture { graph, tail: handles } => self.name(graph, handles.read(memory).zip(tail.clone())),
            Action::SetsCaptureTail { tail: handles, replace } => {
                tail.retain(|_| !replace);
                tail.extend(self.indices(handles, capture.handle.unwrap_or(0), memory));
            }
            _ => {
                let node = self.node(seq, &[*step]);
                if !node.work.is_empty() {
                    let node = Node { after: std::mem::take(tail), ..node };
                    tail.push(self.change(capture.handle.map_or(GraphKey::Capture(id), GraphKey::Handle), |graph| {
                        graph.push(node)
                    }));
                }
            }
        }
        // HIP lists them in the order in which they came.
        let mut seen = FxHashSet::default();
        tail.retain(|&index| seen.insert(index));
        self.captures.insert(id, capture);
    }

    fn name_capture(&mut self, id: CaptureId, handle: u64) {
        if let Some(capture) = self.captures.get_mut(&id).filter(|capture| handle != 0 && capture.handle.is_none()) {
            capture.handle = Some(handle);
            let graph = self.graphs.remove(&GraphKey::Capture(id)).unwrap_or_default();
            self.graphs.insert(GraphKey::Handle(handle), graph);
        }
    }

    fn edit(&mut self, action: Action, memory: &dyn Memory) {
        match action {
            Action::Clones { clone: copy, graph }
            | Action::Instantiates { exec: copy, graph }
            | Action::Updates { exec: copy, graph } => {
                self.graphs.insert(GraphKey::Handle(copy), self.get(graph).cloned().unwrap_or_default());
            }
            Action::DestroysGraph { graph } => self.destroy(graph),
            Action::AddsEdges { graph, from, to } | Action::RemovesEdges { graph, from, to } => {
                let edges = self.indices(from, graph, memory).into_iter().zip(self.indices(to, graph, memory));
                let adds = matches!(action, Action::AddsEdges { .. });
                self.change(GraphKey::Handle(graph), |graph| {
                    edges.for_each(|(from, to)| graph.set_edge(from, to, adds))
                });
            }
            Action::RemovesNode { node } => {
                let Some((graph, index)) = Arc::make_mut(&mut self.nodes).remove(&node) else { return };
                self.change(GraphKey::Handle(graph), |graph| graph.remove(index));
            }
            Action::EnablesNode { exec, node, enabled } => {
                let Some((_, index)) = self.locate(node) else { return };
                self.change(GraphKey::Handle(exec), |graph| graph.put(index, |node| node.disabled = !enabled));
            }
            Action::ListsNodes { graph, nodes } => self.take_list(graph, nodes, memory, Graph::listed),
            Action::ListsRoots { graph, nodes } => self.take_list(graph, nodes, memory, Graph::roots),
            Action::ListsEdges { graph, from, to } => {
                self.take_list(graph, from, memory, |graph| graph.edges().0);
                self.take_list(graph, to, memory, |graph| graph.edges().1);
            }
            Action::ListsDependencies { node, nodes } | Action::ListsDependents { node, nodes } => {
                let Some((graph, index)) = self.locate(node) else { return };
                let neighbours = |node: &Node| match action {
                    Action::ListsDependencies { .. } => node.after.clone(),
                    _ => node.followers.clone(),
                };
                self.take_list(graph, nodes, memory, |graph| {
                    graph.nodes.get(index).map(neighbours).unwrap_or_default()
                });
            }
            Action::FindsNode { node, original, graph } => {
                self.name(graph, self.locate(original).map(|(_, index)| (node, index)))
            }
            Action::NamesChild { graph, node } => {
                let Some((parent, index)) = self.locate(node) else { return };
                let child = self.get(parent).and_then(|parent| parent.nodes.get(index)?.child.clone());
                self.graphs.insert(GraphKey::Handle(graph), child.unwrap_or_default());
                self.parents.insert(graph, (parent, index));
            }
            _ => {}
        }
    }
}
