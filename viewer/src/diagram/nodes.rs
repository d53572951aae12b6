//! The nodes of a diagram, and the order among them.

use hiptape_analysis::phrase::Phrase;
use hiptape_formats::ids::Seq;
use std::ops::Range;
use std::sync::Arc;

/// The name of the fact that says which source line set a node.
pub const LINE: &str = "line";

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub kind: String,
    pub name: String,
    /// A tensor's shape, or the size of a copy.
    pub shape: Option<String>,
    pub is_tensor: bool,
    pub runs_on_device: bool,
    /// When the device ran it.
    pub ran_ns: Option<Range<u64>>,
    /// The nodes that it waits for, as indices into [`Diagram::nodes`].
    pub after: Vec<usize>,
    pub facts: Vec<(String, Phrase)>,
    /// The facts that an update changed, as they were.
    pub was: Vec<(String, Phrase)>,
    pub child: Option<Arc<Diagram>>,
    pub disabled: bool,
    /// The call that made it what it is.
    pub call: Option<Seq>,
}

impl Node {
    pub fn line(&self) -> Option<String> {
        self.facts.iter().find(|(name, _)| name == LINE).map(|(_, line)| line.to_string())
    }

    pub fn duration_ns(&self) -> Option<u64> {
        self.ran_ns.as_ref().map(|ran| ran.end - ran.start)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Diagram {
    pub nodes: Vec<Node>,
    /// What is known of its execution, where no node has a time of its own.
    pub remark: Option<Phrase>,
}

impl Diagram {
    /// For each node, those that wait for it.
    pub fn successors(&self) -> Vec<Vec<usize>> {
        let mut successors = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.after.iter().for_each(|&before| successors[before].push(index));
        }
        successors
    }

    /// Each node after those that it waits for. A cycle, which HIP lets a program build, is cut at its oldest node.
    pub fn order(&self) -> Vec<usize> {
        let successors = self.successors();
        let mut waiting: Vec<usize> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut order: Vec<usize> = (0..waiting.len()).filter(|&index| waiting[index] == 0).collect();
        let mut oldest = 0;
        for done in 0..waiting.len() {
            if done == order.len() {
                oldest += waiting[oldest..].iter().position(|left| *left > 0).unwrap_or(0);
                waiting[oldest] = 0;
                order.push(oldest);
            }
            for &next in &successors[order[done]] {
                order.extend((waiting[next] == 1).then_some(next));
                waiting[next] = waiting[next].saturating_sub(1);
            }
        }
        order
    }

    /// The chain of nodes whose device times add up to the most. Empty if none has a time.
    pub fn critical_path(&self) -> Vec<usize> {
        if self.nodes.iter().all(|node| node.ran_ns.is_none()) {
            return Vec::new();
        }
        // The time and the length of the best chain that ends at each node, and the node before it there.
        let mut best = vec![None::<((u64, usize), Option<usize>)>; self.nodes.len()];
        for index in self.order() {
            let node = &self.nodes[index];
            let before = node.after.iter().filter_map(|&before| Some((best[before]?.0, before))).max();
            let (time, len) = before.map_or((0, 0), |(score, _)| score);
            let score = (time.saturating_add(node.duration_ns().unwrap_or(0)), len + 1);
            best[index] = Some((score, before.map(|(_, before)| before)));
        }
        let last = (0..best.len()).max_by_key(|&index| best[index]);
        let mut path: Vec<usize> = std::iter::successors(last, |&index| best[index]?.1).collect();
        path.reverse();
        path
    }

    /// Notes in each node how it differs from the one at its place in an earlier version.
    pub(super) fn compare_with(&mut self, earlier: &Self) {
        for (node, old) in self.nodes.iter_mut().zip(&earlier.nodes) {
            node.was = old.facts.iter().filter(|fact| fact.0 != LINE && !node.facts.contains(fact)).cloned().collect();
            if node.disabled != old.disabled {
                node.was.push(("state".into(), if old.disabled { "disabled" } else { "enabled" }.into()));
            }
            if let (Some(child), Some(old_child)) = (&mut node.child, &old.child) {
                Arc::make_mut(child).compare_with(old_child);
                if child.nodes.iter().any(|node| !node.was.is_empty()) {
                    node.was.push(("child".into(), "other nodes; open it".into()));
                }
            }
        }
    }
}
