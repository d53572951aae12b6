//! The nodes of a graph that can be run one by one, and the branch that each lies on.

use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_state::{FlatGraph, Graph};
use rustc_hash::FxHashSet;

/// In a wider graph, several branches go by one number.
pub const MAX_BRANCHES: usize = 64;

pub struct Node {
    /// `None` if it has no work.
    pub described_by: Option<Seq>,
    /// Earlier nodes.
    pub after: Vec<usize>,
    pub branch: usize,
}

#[derive(Default)]
pub struct Branches {
    pub nodes: Vec<Node>,
    pub count: usize,
    pub is_too_wide: bool,
}

impl Branches {
    /// `None` unless the graph only launches, copies and fills, and each of its nodes has a call of its own.
    pub fn of(graph: &Graph) -> Option<Self> {
        let (flat, mut branches, mut calls) = (FlatGraph::of(graph, usize::MAX), Self::default(), FxHashSet::default());
        // How many nodes each branch has, and for each node how many of those it is or comes after.
        let (mut lengths, mut reached) = (Vec::<u32>::new(), Vec::<Vec<u32>>::new());
        let mut places = vec![0; flat.nodes.len()];
        for index in flat.in_order()? {
            let node = flat.nodes[index];
            let described_by = match node.work[..] {
                _ if !node.runs() || node.child.is_some() => None,
                [] => None,
                [Action::Launches { .. } | Action::Copies(_) | Action::Fills(_)] if calls.insert(node.set_by) => {
                    Some(node.set_by)
                }
                _ => return None,
            };
            let after: Vec<_> = flat.before(index).iter().map(|&before| places[before]).collect();
            let latest = |branch| after.iter().filter_map(|&before| reached[before].get(branch).copied()).max();
            let mut own: Vec<_> = (0..lengths.len()).map(|branch| latest(branch).unwrap_or(0)).collect();
            let mut branch = (0..own.len()).find(|&branch| own[branch] == lengths[branch]).unwrap_or(own.len());
            if described_by.is_some() {
                if branch == MAX_BRANCHES {
                    (branch, branches.is_too_wide) = (index % MAX_BRANCHES, true);
                } else if branch == own.len() {
                    lengths.push(0);
                    own.push(0);
                }
                lengths[branch] += 1;
                own[branch] = lengths[branch];
            }
            places[index] = reached.len();
            reached.push(own);
            branches.nodes.push(Node { described_by, after, branch });
        }
        Some(Self { count: lengths.len(), ..branches }).filter(|branches| branches.count > 0)
    }
}
