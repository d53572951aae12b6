//! Races between the nodes of one graph. Those with no path between them may run at once.

use super::doubts::{doubt_about, is_kernel_elsewhere};
use super::kernels::{Clash, clash};
use crate::doctor::access::{Contact, name};
use crate::doctor::buffers::{BufferId, Buffers};
use crate::doctor::finding::{Findings, STREAM_RACE, Severity};
use crate::doctor::nodes::{Given, NodeTouches};
use crate::doctor::touches::{How, Touch};
use crate::doctor::visit::Visit;
use hiptape_formats::api::Action;
use hiptape_state::{FlatGraph, Graph};
use rustc_hash::FxHashMap;

/// Bounds the work of comparing one graph's nodes with each other.
const BUDGET: usize = 1 << 22;
const MAX_NESTED: usize = 1 << 14;

/// A touch, with the index of its node.
type NodeTouch<'a> = (usize, &'a Given, Touch);

struct Comparison<'a> {
    visit: &'a Visit<'a>,
    buffers: &'a Buffers,
    graph: &'a FlatGraph<'a>,
    /// Event nodes and value waits can order two branches without an edge.
    has_gates: bool,
    ancestors: FxHashMap<usize, Vec<bool>>,
    spent: usize,
}

pub fn compare_nodes(visit: &Visit, graph: &Graph, nodes: &NodeTouches, buffers: &Buffers, found: &mut Findings) {
    if !graph.has_branches() {
        return;
    }
    let graph = FlatGraph::of(graph, MAX_NESTED);
    let mut by_buffer: FxHashMap<BufferId, Vec<NodeTouch>> = FxHashMap::default();
    for (index, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.runs()) {
        for given in nodes.get(node).into_iter().filter(|_| node.child.is_none()) {
            given
                .touches
                .iter()
                .for_each(|touch| by_buffer.entry(touch.buffer).or_default().push((index, given, touch.as_known())));
        }
    }
    let mut lists: Vec<_> = by_buffer.into_values().collect();
    lists.sort_by_key(|list| list[0].2.buffer);
    let is_gate = |action: &Action| {
        matches!(
            action,
            Action::WaitsForEvent { .. } | Action::WaitsForValue(_) | Action::Queues | Action::CallsHost { .. }
        )
    };
    let has_gates = graph.nodes.iter().any(|node| node.work.iter().any(is_gate));
    let mut comparison =
        Comparison { visit, buffers, graph: &graph, has_gates, ancestors: FxHashMap::default(), spent: 0 };
    _ = lists.iter().try_for_each(|list| comparison.of_writers(list, found));
    comparison.spent = 0;
    _ = lists.iter().try_for_each(|list| comparison.of_kernels(list, found));
}

impl Comparison<'_> {
    /// Holds each copy and fill against the rest. `None` once the budget is spent.
    fn of_writers(&mut self, list: &[NodeTouch], found: &mut Findings) -> Option<()> {
        for (position, writer) in list.iter().enumerate().filter(|(_, (.., touch))| touch.how.is_write()) {
            for (other_position, other) in list.iter().enumerate() {
                let is_repeat = other.2.how.is_write() && other_position < position;
                let pair = [writer, other].map(|(_, given, touch)| Contact::of_node(given, touch));
                if self.are_rivals(writer, other)?
                    && !is_repeat
                    && !is_kernel_elsewhere(pair, self.visit.source(), self.buffers)
                {
                    self.report([writer, other], None, found);
                }
            }
        }
        Some(())
    }

    /// Holds each kernel's pointer against the reads, and the other pointers, that take it in.
    fn of_kernels(&mut self, list: &[NodeTouch], found: &mut Findings) -> Option<()> {
        let mut pointers: Vec<_> = list.iter().filter(|(.., touch)| touch.how.is_kernels()).collect();
        pointers.sort_by_key(|(.., touch)| touch.start);
        for one in list.iter().filter(|(.., touch)| touch.how.is_kernels() || touch.how == How::Reads) {
            let from = pointers.partition_point(|(.., touch)| touch.start < one.2.start);
            for &other in pointers[from..].iter().take_while(|(.., touch)| touch.start < one.2.end) {
                let is_repeat = one.2.how.is_kernels() && other.0 < one.0;
                let pair = [one, other].map(|(_, given, touch)| Contact::of_node(given, touch));
                if self.are_rivals(one, other)?
                    && !is_repeat
                    && let Some(clash) = clash(pair, self.visit.source(), self.buffers)
                {
                    self.report([one, other], Some(clash), found);
                }
            }
        }
        Some(())
    }

    /// Whether they touch the same bytes in no order.
    fn are_rivals(&mut self, (a, a_given, a_touch): &NodeTouch, (b, b_given, b_touch): &NodeTouch) -> Option<bool> {
        self.spent += 1;
        (self.spent <= BUDGET).then_some(())?;
        let (earlier, later) = (*a.min(b), *a.max(b));
        Some(
            a_given.site.seq != b_given.site.seq
                && b_touch.overlaps(a_touch)
                && !self.follows(later, earlier)
                && !self.follows(earlier, later),
        )
    }

    fn follows(&mut self, later: usize, earlier: usize) -> bool {
        self.ancestors.entry(later).or_insert_with(|| {
            self.spent += self.graph.nodes.len();
            self.graph.ancestors(later)
        })[earlier]
    }

    fn report(&self, pair: [&NodeTouch; 2], clash: Option<Clash>, found: &mut Findings) {
        let (visit, [(_, writer, written), (_, other, touch)]) = (self.visit, pair);
        let Some(buffer) = self.buffers.get(written.buffer) else { return };
        let doubt = (clash.map(|clash| clash.doubt).or(doubt_about(written, touch)))
            .or(self.has_gates.then_some("An event or a host function could order them unseen."))
            .or(visit.doubt_about_graphs());
        found.add((STREAM_RACE, Severity::error_if(doubt.is_none())), (&visit.site, Some(&writer.site)), |finding| {
            let source = visit.source();
            let [first, second] = [0, 1].map(|side| {
                let (_, given, touch) = pair[side];
                let what = Contact::of_node(given, touch).phrase(clash.map(|clash| clash.deeds[side]), buffer);
                format!("{} {what}", name(&given.site, touch, source))
            });
            finding(format!(
                "In the graph of {}, {first}, and {second}. No edge orders the two nodes.",
                visit.site.call(source)
            ))
            .and(doubt.unwrap_or_default())
            .call("launched by", visit.site)
            .call("node set by", writer.site)
            .call("node set by", other.site)
            .next("Add the missing dependency. Running the nodes one by one shows whether the results depend on it.")
            .command("replay --graphs-as-launches")
        });
    }
}
