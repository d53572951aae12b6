//! The order among all the nodes that one launch runs.

use crate::graph::{Graph, Node, sorted};

/// A graph and its child graphs as one. The node that embeds a child comes after all of the child's.
#[derive(Default)]
pub struct FlatGraph<'a> {
    pub nodes: Vec<&'a Node>,
    earlier: Vec<Vec<usize>>,
    later: Vec<Vec<usize>>,
    outermost: Vec<u32>,
}

impl<'a> FlatGraph<'a> {
    /// Its child graphs are left out if they have more than `max_nested` nodes.
    pub fn of(graph: &'a Graph, max_nested: usize) -> Self {
        let mut flat = Self::default();
        flat.add(graph, (&[], None), graph.nested <= max_nested);
        flat
    }

    /// The graph's own node that one is, or that embeds it.
    pub fn outermost(&self, index: usize) -> u32 {
        self.outermost[index]
    }

    /// Each node after those that it waits for. `None` if they wait in a circle.
    pub fn in_order(&self) -> Option<Vec<usize>> {
        sorted(self.earlier.iter().map(Vec::len).collect(), |index| &self.later[index])
    }

    /// The nodes that one waits for directly.
    pub fn before(&self, index: usize) -> &[usize] {
        &self.earlier[index]
    }

    /// For each node, whether it has finished by the time that `index` starts.
    pub fn ancestors(&self, index: usize) -> Vec<bool> {
        reach(index, &self.earlier)
    }

    /// For each node, whether it starts only once `index` has finished.
    pub fn descendants(&self, index: usize) -> Vec<bool> {
        reach(index, &self.later)
    }

    /// `after` are the nodes that the whole graph waits for. Returns where its own lie.
    fn add(
        &mut self,
        graph: &'a Graph,
        (after, outer): (&[usize], Option<u32>),
        enters: bool,
    ) -> std::ops::Range<usize> {
        let own = self.nodes.len()..self.nodes.len() + graph.nodes.len();
        self.nodes.extend(&graph.nodes);
        self.outermost.extend(own.clone().map(|index| outer.unwrap_or(index as u32)));
        self.earlier.resize(own.end, Vec::new());
        self.later.resize(own.end, Vec::new());
        for (index, node) in own.clone().zip(&graph.nodes) {
            let mut earlier: Vec<_> = node.after.iter().map(|before| own.start + before).collect();
            if earlier.is_empty() {
                earlier.extend(after);
            }
            if let Some(child) = node.child.as_ref().filter(|_| enters && !node.disabled) {
                let inner = self.add(child, (&earlier, Some(self.outermost[index])), enters);
                earlier.extend(inner);
            }
            earlier.iter().for_each(|&before| self.later[before].push(index));
            self.earlier[index] = earlier;
        }
        own
    }
}

fn reach(from: usize, edges: &[Vec<usize>]) -> Vec<bool> {
    let (mut is_reached, mut frontier) = (vec![false; edges.len()], vec![from]);
    while let Some(index) = frontier.pop() {
        frontier.extend(edges[index].iter().filter(|&&next| !std::mem::replace(&mut is_reached[next], true)));
    }
    is_reached
}
