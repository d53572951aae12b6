//! Two operations touch the same bytes with no order between them, and one is known to write.
//!
//! A kernel counts as touching only the bytes that its pointers point at, since one allocation may hold many tensors.
//! Where the tensors are known, it counts as touching the rest of the tensor too. A library's kernel reads and writes the
//! operands of its call.

use crate::doctor::buffers::{Buffer, BufferId, Buffers};
use crate::doctor::check::{Check, Handed, Known};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::nodes::{Given, NodeTouches};
use crate::doctor::queues::{Queues, in_stream, point};
use crate::doctor::site::Site;
use crate::doctor::touches::{How, Touch};
use crate::doctor::visit::Visit;
use crate::source::Source;
use hiptape_formats::api::{Action, MemoryKind, Wait};
use hiptape_formats::ids::Seq;
use hiptape_state::order::{Lane, Point};
use hiptape_state::{FlatGraph, Graph, Node};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

pub const KIND: Kind = Kind("stream-race");

/// Each allocation remembers this many unfinished writes, and as many other uses.
const MAX_USES: usize = 64;
/// With more allocations in use and no wait, all start afresh.
const MAX_BUFFERS: usize = 1 << 12;
/// Bounds the work of comparing one graph's nodes with each other.
const GRAPH_BUDGET: usize = 1 << 22;
const MAX_NESTED: usize = 1 << 14;
const MAX_SUSPECTED: usize = 50;

#[derive(Clone)]
struct Access {
    touch: Touch,
    /// Where the bytes that it may touch end.
    end: u64,
    /// The call that queued it, and for a graph the call that made the node.
    site: Site,
    node: Option<Seq>,
    lane: Lane,
    /// HIP may finish it before its call returns, though it need not.
    may_be_done: bool,
}

impl Access {
    fn reach(&self) -> Touch {
        let mut reach = self.touch;
        reach.end = self.end;
        reach
    }

    fn point(&self) -> Point {
        point(self.site.seq, self.lane, self.node)
    }
}

#[derive(Clone, Default)]
struct History {
    writes: VecDeque<Access>,
    others: VecDeque<Access>,
}

impl History {
    /// The latest first.
    fn unordered<'a>(&'a self, new: &Access, with_reads: bool, queues: &Queues) -> impl Iterator<Item = &'a Access> {
        let others = self.others.iter().rev().take(if with_reads { MAX_USES } else { 0 });
        self.writes.iter().rev().chain(others).filter(move |old| {
            old.site.seq != new.site.seq
                && old.lane != new.lane
                && old.reach().overlaps(&new.reach())
                && queues.are_unordered(&old.point(), &new.point())
        })
    }
}

#[derive(Clone, Default)]
struct Histories(FxHashMap<BufferId, History>);

impl Histories {
    /// Returns an earlier access that it races with.
    fn add(&mut self, id: BufferId, new: &Access, queues: &Queues) -> Option<Access> {
        if self.0.len() >= MAX_BUFFERS {
            self.forget_finished(queues);
        }
        let (history, is_write) = (self.0.entry(id).or_default(), new.touch.how.is_write());
        while history.writes.pop_front_if(|old| queues.is_awaited(&old.point())).is_some() {}
        let rival = history.unordered(new, is_write, queues).next().cloned();
        let uses = if is_write { &mut history.writes } else { &mut history.others };
        uses.pop_back_if(|last| last.lane == new.lane && last.touch == new.touch && last.site.seq != new.site.seq);
        if uses.len() == MAX_USES || uses.front().is_some_and(|old| queues.is_awaited(&old.point())) {
            uses.pop_front();
        }
        uses.push_back(new.clone());
        rival
    }

    fn forget_finished(&mut self, queues: &Queues) {
        self.0.retain(|_, history| {
            history.writes.iter().chain(&history.others).any(|old| !queues.is_awaited(&old.point()))
        });
        if self.0.len() >= MAX_BUFFERS / 2 {
            self.0.clear();
        }
    }
}

#[derive(Clone, Default)]
pub struct Races {
    allocations: Histories,
    tensors: Histories,
    /// Races that rest on a kernel's using the whole of a tensor. They are dropped if that turns out to be sliced.
    suspected: Vec<(BufferId, [Site; 2], Finding)>,
    /// The graphs whose nodes have been compared, by a digest of the calls that made them.
    compared: FxHashSet<u64>,
}

impl Check for Races {
    fn queued(&mut self, visit: &Visit, (step, touches): Handed, lane: Lane, known: &Known, found: &mut Findings) {
        let Known { buffers, nodes, .. } = known;
        let blocks = visit.seen.steps.iter().any(|step| step.action == Action::Waits(Wait::StreamIfHostMemory));
        for &touch in touches {
            let is_from_pageable = touch.how == How::Writes && touches.len() == 1;
            let new = Access {
                touch: touch.as_known(),
                end: touch.end,
                site: visit.site,
                node: None,
                lane,
                may_be_done: blocks || is_from_pageable,
            };
            self.add(visit, new, known, found);
        }
        let Action::LaunchesGraph { exec } = step.action else { return };
        let Some(graph) = visit.seen.process.state.graphs.get(exec) else { return };
        nodes.for_each(graph, |given| {
            for &touch in &given.touches {
                let new = Access {
                    touch: touch.as_known(),
                    end: touch.end,
                    site: visit.site,
                    node: Some(given.site.seq),
                    lane,
                    may_be_done: false,
                };
                self.add(visit, new, known, found);
            }
        });
        let digest = graph.nodes.iter().fold(0u64, |digest, node| {
            (digest ^ node.set_by.0 ^ (node.after.len() as u64) << 48 ^ u64::from(node.disabled) << 47)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        });
        if self.compared.len() >= MAX_BUFFERS {
            self.compared.clear();
        }
        if self.compared.insert(digest) {
            compare_nodes(visit, graph, nodes, buffers, found);
        }
    }

    fn conclude(&self, _: &Finish, _: &Known, found: &mut Findings) {
        self.suspected.iter().for_each(|(.., finding)| found.push(finding.clone()));
    }
}

impl Races {
    fn add(&mut self, visit: &Visit, new: Access, known: &Known, found: &mut Findings) {
        let Known { buffers, tensors, queues, .. } = known;
        let tensor = new.touch.tensor.and_then(|id| Some((id, tensors.get(id)?))).filter(|(_, it)| it.freed.is_none());
        let rival = self.allocations.add(new.touch.buffer, &new, queues);
        if let Some((old, buffer)) = rival.as_ref().zip(buffers.get(new.touch.buffer)) {
            let shared = tensor.filter(|(id, _)| old.touch.tensor == Some(*id));
            report(
                visit,
                [(old, shared.map_or(buffer, |it| it.1)), (&new, shared.map_or(buffer, |it| it.1))],
                queues,
                found,
            );
        }
        if let Some(tensor) = tensor.filter(|_| new.touch.is_meant) {
            self.add_to_tensor(visit, new, tensor, rival.is_some(), known, found);
        }
    }

    fn add_to_tensor(
        &mut self,
        visit: &Visit,
        mut new: Access,
        (id, tensor): (BufferId, &Buffer),
        is_reported: bool,
        Known { tensors, queues, .. }: &Known,
        found: &mut Findings,
    ) {
        let Some(part) = &tensor.part else { return };
        if part.is_sliced {
            self.suspected.retain(|(suspect, ..)| *suspect != id);
        } else if new.touch.how.is_kernels() {
            new.end = part.tensor.range().end;
        }
        // Whatever first uses a new tensor writes it.
        let is_first = !is_reported && !part.is_graphs_own && !self.tensors.0.contains_key(&id);
        let mut former =
            part.replaces.iter().filter(|_| is_first).filter_map(|id| {
                Some((self.tensors.0.get(id)?.unordered(&new, true, queues).next()?, tensors.get(*id)?))
            });
        if let Some(former) = former.next() {
            report(visit, [former, (&new, tensor)], queues, found);
        }
        let Some(old) = self.tensors.add(id, &new, queues).filter(|_| !is_reported) else { return };
        let (pair, sites) = ([(&old, tensor), (&new, tensor)], [old.site, new.site]);
        let is_repeat =
            |(_, known, _): &&mut (_, [Site; 2], _)| known.map(|it| it.origin()) == sites.map(|it| it.origin());
        if old.touch.overlaps(&new.touch) {
            report(visit, pair, queues, found);
        } else if let Some((.., finding)) = self.suspected.iter_mut().find(is_repeat) {
            finding.count += u64::from(!part.is_sliced);
        } else if !part.is_sliced && self.suspected.len() < MAX_SUSPECTED {
            let mut own = Findings::default();
            report(visit, pair, queues, &mut own);
            self.suspected.extend(own.sorted(&[]).pop().map(|finding| (id, sites, finding)));
        }
    }
}

/// Why two touches of the same bytes may be no mistake, whatever their order.
fn doubt_about(a: &Touch, b: &Touch) -> Option<&'static str> {
    match (a.how, b.how) {
        (How::Inside(..), _) | (_, How::Inside(..)) => {
            Some("The kernel may not use that pointer, or it may be padding.")
        }
        (How::Pointer(_), _) | (_, How::Pointer(_)) => {
            Some("The trace does not show whether the kernel touches those bytes.")
        }
        (How::Fills, How::Fills) => Some("It does no harm if both write the same value."),
        _ => None,
    }
}

/// A library's kernel goes by the call that it works for.
fn name(site: &Site, touch: &Touch, source: &Source) -> String {
    match site.within.filter(|_| touch.is_operand()) {
        Some((outer, _)) => format!("the kernel (#{}) of {}", site.seq, source.trace.model[outer].name),
        None => site.name(source),
    }
}

/// Each access comes with what it touched. Those differ where a pool has handed the same bytes out again.
fn report(visit: &Visit, pair: [(&Access, &Buffer); 2], queues: &Queues, found: &mut Findings) {
    let [(old, former), (new, buffer)] = pair;
    // Each launch of a graph makes its own memory anew.
    if buffer.allocation.in_graph && old.node.is_some() && new.node.is_some()
        || buffer.allocation.kind == MemoryKind::Descriptor
    {
        return;
    }
    let doubt = doubt_about(&old.touch, &new.touch)
        .or(old.may_be_done.then_some("HIP may finish the first before its call returns, but does not promise to."))
        .or(queues
            .may_hide_order_since(old.site.seq)
            .then_some("A flag in memory or a host function could order them unseen."))
        .or(old.node.or(new.node).and(visit.doubt_about_graphs()));
    found.add((KIND, Severity::error_if(doubt.is_none())), (&new.site, Some(&old.site)), |finding| {
        let (source, reused) = (visit.source(), Some(former).filter(|former| former.made != buffer.made));
        let [first, second] = pair.map(|(one, buffer)| {
            let node = one.node.map(|seq| format!("the node from #{seq} of ")).unwrap_or_default();
            let stream = in_stream(queues.stream(one.lane));
            let name = if one.node.is_none() { name(&one.site, &one.touch, source) } else { one.site.name(source) };
            format!("{node}{name} {stream} {}", one.touch.phrase(&buffer.at(one.touch.start)))
        });
        finding(format!("{first}, and {second}. No event or wait orders them."))
            .and(doubt.unwrap_or_default())
            .details(reused.map(|former| {
                format!(
                    "The pool gave {} the bytes of {} while those may have been in use.",
                    buffer.label(),
                    former.label()
                )
            }))
            .call("first", old.site)
            .call("second", new.site)
            .call("freed by", reused.and_then(|former| former.freed))
            .call("allocated by", buffer.made)
            .next(
                "Put both in one stream, or record an event after the first and have the second's stream wait for it.",
            )
            .command(format!("dump --filter uses:{}", buffer.allocation))
    });
}

/// Nodes with no path between them may run at once.
fn compare_nodes(visit: &Visit, graph: &Graph, nodes: &NodeTouches, buffers: &Buffers, found: &mut Findings) {
    if graph.is_chain() && graph.nodes.iter().all(Node::is_chain) {
        return;
    }
    let graph = FlatGraph::of(graph, MAX_NESTED);
    let mut by_buffer: FxHashMap<BufferId, Vec<(usize, &Given, Touch)>> = FxHashMap::default();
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
    // Event nodes and value waits can order two branches without an edge.
    let is_gate = |action: &Action| {
        matches!(
            action,
            Action::WaitsForEvent { .. } | Action::WaitsForValue(_) | Action::Queues | Action::CallsHost { .. }
        )
    };
    let has_gates = graph.nodes.iter().any(|node| node.work.iter().any(is_gate));
    let (mut ancestors, mut spent) = (FxHashMap::default(), 0);
    for list in &lists {
        for (position, &(writer, ..)) in list.iter().enumerate().filter(|(_, (.., touch))| touch.how.is_write()) {
            for (other_position, &(other, given, touch)) in list.iter().enumerate() {
                spent += 1;
                if spent > GRAPH_BUDGET {
                    return;
                }
                let is_repeat = touch.how.is_write() && other_position < position;
                if is_repeat || given.site.seq == list[position].1.site.seq || !touch.overlaps(&list[position].2) {
                    continue;
                }
                let mut follows = |later: usize, earlier: usize| {
                    ancestors.entry(later).or_insert_with(|| {
                        spent += graph.nodes.len();
                        graph.ancestors(later)
                    })[earlier]
                };
                if !follows(writer.max(other), writer.min(other)) && !follows(writer.min(other), writer.max(other)) {
                    report_nodes(
                        visit,
                        [(list[position].1, &list[position].2), (given, &touch)],
                        has_gates,
                        buffers,
                        found,
                    );
                }
            }
        }
    }
}

fn report_nodes(visit: &Visit, pair: [(&Given, &Touch); 2], has_gates: bool, buffers: &Buffers, found: &mut Findings) {
    let [(writer, written), (other, touch)] = pair;
    let Some(buffer) = buffers.get(written.buffer) else { return };
    let doubt = doubt_about(written, touch)
        .or(has_gates.then_some("An event or a host function could order them unseen."))
        .or(visit.doubt_about_graphs());
    found.add((KIND, Severity::error_if(doubt.is_none())), (&visit.site, Some(&writer.site)), |finding| {
        let source = visit.source();
        let [first, second] = pair.map(|(given, touch)| {
            format!("{} {}", name(&given.site, touch, source), touch.phrase(&buffer.at(touch.start)))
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
