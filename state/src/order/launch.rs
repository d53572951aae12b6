//! The order inside one launch of a graph, as far as other streams and the CPU can rely on it.

use super::clock::{Clock, NodeSet, Point};
use super::links::Link;
use crate::flat_graph::FlatGraph;
use crate::graph::Graph;
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;

/// Bounds the nodes times the event nodes and host nodes. Beyond it, each stands for no more than the launch's start.
const BUDGET: usize = 1 << 22;

#[derive(Clone, Debug)]
pub struct HostNode {
    pub function: u64,
    pub node: Seq,
    /// What has finished when it runs.
    pub start: Clock,
    later: NodeSet,
}

impl HostNode {
    /// Whether a node of the same launch waits for it.
    pub fn precedes(&self, node: Seq) -> bool {
        self.later.contains(&node)
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    start: Clock,
    /// What each event's wait node waits for, and the nodes from it on.
    pub(super) waits: Vec<(Clock, NodeSet)>,
    pub(super) records: Vec<(u64, Clock)>,
    pub host_nodes: Vec<HostNode>,
    /// Its events order more than is known here.
    pub hides_order: bool,
}

impl Launch {
    /// `event` gives what an event stands for as the launch begins.
    pub(super) fn new(graph: &Graph, call: Point, start: Clock, event: &dyn Fn(u64) -> Clock) -> Self {
        let nodes = FlatGraph::of(graph, usize::MAX);
        let is_link = |action: &Action| Link::of_event(*action).is_some() || matches!(action, Action::CallsHost { .. });
        let running = nodes.nodes.iter().enumerate().filter(|(_, node)| !node.disabled);
        let links: Vec<_> = running
            .flat_map(|(index, node)| node.work.iter().copied().filter(is_link).map(move |action| (index, action)))
            .collect();
        let is_too_large = links.len() * nodes.nodes.len() > BUDGET;
        let reach = |index, is_later| {
            if is_too_large {
                return NodeSet::default();
            }
            let is_reached = if is_later { nodes.descendants(index) } else { nodes.ancestors(index) };
            let reached = nodes.nodes.iter().zip(is_reached).filter(|(_, is_reached)| *is_reached);
            NodeSet::new(reached.map(|(node, _)| node.set_by).collect())
        };
        let (earlier, later) = (|index| reach(index, false), |index| reach(index, true));
        let (waits, records, host_nodes) = Default::default();
        let mut launch = Self { start, waits, records, host_nodes, hides_order: is_too_large };
        let recorded: rustc_hash::FxHashSet<_> = links
            .iter()
            .filter_map(|(_, action)| if let Action::RecordsEvent { event } = action { Some(*event) } else { None })
            .collect();
        for &(index, action) in &links {
            match action {
                // Whether it gets this launch's record or an earlier one depends on how HIP schedules the nodes.
                Action::WaitsForEvent { event } if recorded.contains(&event) => launch.hides_order = true,
                Action::WaitsForEvent { event: handle } if !is_too_large => {
                    launch.waits.push((event(handle), later(index)))
                }
                _ => {}
            }
        }
        for &(index, action) in &links {
            let node = nodes.nodes[index].set_by;
            let start = || launch.start_of(node).with(call, Some(earlier(index)));
            match action {
                Action::RecordsEvent { event } => launch.records.push((event, start())),
                Action::CallsHost { function } => {
                    launch.host_nodes.push(HostNode { function, node, start: start(), later: later(index) })
                }
                _ => {}
            }
        }
        launch
    }

    /// The other calls' work that has finished when a node starts.
    pub fn start_of(&self, node: Seq) -> Clock {
        let mut clock = self.start.clone();
        self.waits.iter().filter(|(_, later)| later.contains(&node)).for_each(|(awaited, _)| clock.join(awaited));
        clock
    }
}
