//! One graph: its nodes, and the order among them.

use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Graphs that embed each other multiply out to any size, so child graphs past this many nodes are left out.
const MAX_NESTED: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Empty for an empty node.
    pub work: Vec<Action>,
    /// The nodes that it waits for, as indices into [`Graph::nodes`].
    pub after: Vec<usize>,
    /// The nodes that wait for it, in the order in which they came to.
    pub(super) followers: Vec<usize>,
    /// What a child graph held when it was embedded.
    pub child: Option<Arc<Graph>>,
    /// The call that gave it its present parameters.
    pub set_by: Seq,
    pub disabled: bool,
    /// Destroyed nodes keep their place, so that indices hold.
    pub removed: bool,
}

impl Node {
    pub fn runs(&self) -> bool {
        !self.disabled && !self.removed
    }

    /// Whether the work in its child graphs can only run in the order of its creation.
    pub fn is_chain(&self) -> bool {
        let Some(child) = &self.child else { return true };
        let mut is_chain = child.is_chain();
        Graph::for_each_once(
            [&**child],
            |_| true,
            |node| is_chain &= node.child.as_ref().is_none_or(|inner| inner.is_chain()),
        );
        is_chain
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// In the order of their creation.
    pub nodes: Vec<Node>,
    pub(super) depth: usize,
    /// The nodes of all its child graphs, and of theirs.
    pub(super) nested: usize,
    has_links: bool,
    /// HIP has counted other nodes or edges in it than the calls show.
    pub(super) is_miscounted: bool,
}

impl Graph {
    /// Whether it or a child graph has had an event node or a host node.
    pub fn has_links(&self) -> bool {
        self.has_links
    }

    /// Visits each node that a launch runs, those of child graphs too.
    pub fn for_each_running(&self, visit: &mut dyn FnMut(&Node)) {
        self.for_each_running_within(MAX_NESTED, |_, node| visit(node));
    }

    /// The same for no more than `budget` nodes of child graphs, each with the index of the node here that holds it.
    pub fn for_each_running_within(&self, mut budget: usize, mut visit: impl FnMut(u32, &Node)) {
        let mut inner = Vec::new();
        for (own, index) in self.nodes.iter().zip(0..) {
            let mut next = Some(own);
            while let Some(node) = next {
                if node.runs() {
                    visit(index, node);
                    let children =
                        node.child.as_ref().map_or(&[][..], |child| &child.nodes[..child.nodes.len().min(budget)]);
                    budget -= children.len();
                    inner.extend(children.iter().rev());
                }
                next = inner.pop();
            }
        }
    }

    /// Whether each of its own nodes waits for the one that was created before it.
    pub fn is_chain(&self) -> bool {
        self.nodes.iter().skip(1).zip(0..).all(|(node, before)| node.after.contains(&before))
    }

    /// Whether any two of its nodes, or of its child graphs' nodes, may run out of the order of their creation.
    pub fn has_branches(&self) -> bool {
        !(self.is_chain() && self.nodes.iter().all(Node::is_chain))
    }

    /// Each node after those that it waits for, and otherwise in the order of creation. `None` if they wait in a circle.
    pub fn in_order(&self) -> Option<Vec<usize>> {
        sorted(self.nodes.iter().map(|node| node.after.len()).collect(), |index| &self.nodes[index].followers)
    }

    /// Visits the nodes that `is_wanted` picks, and enters each of their child graphs once: graphs that embed each other
    /// twice at each level multiply out to any size.
    pub fn for_each_once<'a>(
        graphs: impl IntoIterator<Item = &'a Self>,
        is_wanted: impl Fn(&Node) -> bool,
        mut visit: impl FnMut(&Node),
    ) {
        let (mut pending, mut entered) = (Vec::from_iter(graphs), FxHashSet::default());
        while let Some(graph) = pending.pop() {
            for node in graph.nodes.iter().filter(|node| is_wanted(node)) {
                visit(node);
                pending.extend(node.child.as_deref().filter(|child| entered.insert(std::ptr::from_ref(*child))));
            }
        }
    }

    pub(super) fn push(&mut self, mut node: Node) -> usize {
        let index = self.nodes.len();
        node.after.retain(|&before| before < index);
        node.after.iter().for_each(|&before| self.nodes[before].followers.push(index));
        self.nodes.push(Node::default());
        self.put(index, |slot| *slot = node);
        index
    }

    pub(super) fn set_edge(&mut self, from: usize, to: usize, is_there: bool) {
        self.nodes[to].after.retain(|&before| before != from);
        self.nodes[from].followers.retain(|&follower| follower != to);
        if is_there {
            self.nodes[to].after.push(from);
            self.nodes[from].followers.push(to);
        }
    }

    pub(super) fn remove(&mut self, index: usize) {
        let Some(Node { after, followers, .. }) = self.nodes.get(index).cloned() else { return };
        after.into_iter().for_each(|before| self.set_edge(before, index, false));
        followers.into_iter().for_each(|follower| self.set_edge(index, follower, false));
        self.put(index, |node| *node = Node { removed: true, ..Node::default() });
    }

    pub(super) fn put(&mut self, index: usize, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.nodes.get_mut(index) {
            let size = |node: &Node| node.child.as_ref().map_or(0, |child| child.nodes.len() + child.nested);
            self.nested -= size(node);
            change(node);
            if self.nested + size(node) > MAX_NESTED {
                node.child = None;
            }
            self.nested += size(node);
            let is_link = |action: &Action| {
                matches!(action, Action::RecordsEvent { .. } | Action::WaitsForEvent { .. } | Action::CallsHost { .. })
            };
            self.has_links |= node.work.iter().any(is_link) || node.child.as_ref().is_some_and(|child| child.has_links);
            self.depth = self.depth.max(node.child.as_ref().map_or(0, |child| child.depth + 1));
        }
    }
}

/// `waiting` is how many others each node waits for.
pub(super) fn sorted<'a>(mut waiting: Vec<usize>, followers: impl Fn(usize) -> &'a [usize]) -> Option<Vec<usize>> {
    let mut ready: BTreeSet<_> = (0..waiting.len()).filter(|&index| waiting[index] == 0).collect();
    let mut order = Vec::new();
    while let Some(index) = ready.pop_first() {
        order.push(index);
        for &follower in followers(index) {
            waiting[follower] -= 1;
            ready.extend((waiting[follower] == 0).then_some(follower));
        }
    }
    Some(order).filter(|order| order.len() == waiting.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graphs_that_embed_each_other_twice_stay_within_the_limit() {
        let mut graph = Arc::<Graph>::default();
        for _ in 0..24 {
            let child = std::mem::take(&mut graph);
            (0..2).for_each(|_| {
                _ = Arc::make_mut(&mut graph).push(Node { child: Some(child.clone()), ..Node::default() })
            });
        }
        let mut visited = 0;
        graph.for_each_running(&mut |_| visited += 1);
        assert!((1..=MAX_NESTED + 2).contains(&visited), "{visited}");
    }
}
