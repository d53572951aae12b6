//! The order in which HIP lists a graph's nodes, which tells what each handle stands for.

use crate::graph::Graph;

impl Graph {
    fn alive(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&index| !self.nodes[index].removed)
    }

    pub(super) fn roots(&self) -> Vec<usize> {
        self.alive().filter(|&index| self.nodes[index].after.is_empty()).collect()
    }

    /// Breadth first from the roots, each node once all that it waits for are listed.
    pub(super) fn listed(&self) -> Vec<usize> {
        let mut waiting: Vec<_> = self.nodes.iter().map(|node| node.after.len()).collect();
        let (mut listed, mut next) = (self.roots(), 0);
        while let Some(&index) = listed.get(next) {
            next += 1;
            for &follower in &self.nodes[index].followers {
                waiting[follower] -= 1;
                listed.extend((waiting[follower] == 0).then_some(follower));
            }
        }
        listed
    }

    /// The starts of the edges, and their ends.
    pub(super) fn edges(&self) -> (Vec<usize>, Vec<usize>) {
        self.alive().flat_map(|from| self.nodes[from].followers.iter().map(move |&to| (from, to))).unzip()
    }
}
