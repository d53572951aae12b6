//! Two operations touch the same bytes with no order between them, and one is known to write.
//!
//! A kernel counts as touching only the bytes that its pointers point at, since one allocation may hold many tensors.
//! Where the tensors are known, it counts as touching the rest of the tensor too. A library's kernel reads and writes the
//! operands of its call.

mod doubts;
mod graph;
mod kernels;

use crate::doctor::access::Access;
use crate::doctor::buffers::{Buffer, BufferId};
use crate::doctor::check::{Check, Handed, Known};
use crate::doctor::finding::{Finding, Findings, Kind, STREAM_RACE, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::queues::Queues;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use doubts::{doubt_about, is_kernel_elsewhere};
use graph::compare_nodes;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_state::order::Lane;
use kernels::{Clash, Unfinished};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

pub const KIND: Kind = STREAM_RACE;

/// Each allocation remembers this many unfinished writes, and as many other uses.
const MAX_USES: usize = 64;
/// With more allocations in use and no wait, all start afresh.
const MAX_BUFFERS: usize = 1 << 12;
const MAX_SUSPECTED: usize = 50;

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
    fn add(
        &mut self,
        id: BufferId,
        new: &Access,
        queues: &Queues,
        counts: impl Fn(&&Access) -> bool,
    ) -> Option<Access> {
        if self.0.len() >= MAX_BUFFERS {
            self.forget_finished(queues);
        }
        let (history, is_write) = (self.0.entry(id).or_default(), new.touch.how.is_write());
        while history.writes.pop_front_if(|old| queues.is_awaited(&old.point())).is_some() {}
        let rival = history.unordered(new, is_write, queues).find(counts).cloned();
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
    unfinished: Unfinished,
    /// Races that rest on a kernel's using the whole of a tensor. They are dropped if that turns out to be sliced.
    suspected: Vec<(BufferId, [Site; 2], Finding)>,
    /// The graphs whose nodes have been compared, by a digest of the calls that made them.
    compared: FxHashSet<u64>,
}

impl Check for Races {
    fn queued(&mut self, visit: &Visit, (step, _): Handed, _: Lane, known: &Known, found: &mut Findings) {
        let Known { buffers, nodes, .. } = known;
        known.accesses.iter().for_each(|new| self.add(visit, new, known, found));
        let Action::LaunchesGraph { exec } = step.action else { return };
        let Some(graph) = visit.seen.process.state.graphs.get(exec) else { return };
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
    fn add(&mut self, visit: &Visit, new: &Access, known: &Known, found: &mut Findings) {
        let Known { buffers, tensors, queues, .. } = known;
        let tensor = new.touch.tensor.and_then(|id| Some((id, tensors.get(id)?))).filter(|(_, it)| it.freed.is_none());
        let rival = self.allocations.add(new.touch.buffer, new, queues, |old| {
            !is_kernel_elsewhere([old.contact(), new.contact()], visit.source(), buffers)
        });
        let clash = self.unfinished.add(new, visit.source(), buffers, queues);
        let clash =
            clash.filter(|(old, _)| rival.is_none() && !known.host_work.may_have_polled_for(old, visit, buffers));
        if let Some((old, buffer)) =
            rival.as_ref().or(clash.as_ref().map(|(old, _)| old)).zip(buffers.get(new.touch.buffer))
        {
            let shared = tensor.filter(|(id, _)| old.touch.tensor == Some(*id));
            report(
                visit,
                [(old, shared.map_or(buffer, |it| it.1)), (new, shared.map_or(buffer, |it| it.1))],
                clash.as_ref().map(|(_, clash)| *clash),
                queues,
                found,
            );
        }
        if let Some(tensor) = tensor.filter(|_| new.touch.is_meant) {
            self.add_to_tensor(visit, new.clone(), tensor, rival.is_some() || clash.is_some(), known, found);
        }
    }

    fn add_to_tensor(
        &mut self,
        visit: &Visit,
        mut new: Access,
        (id, tensor): (BufferId, &Buffer),
        is_reported: bool,
        Known { buffers, tensors, queues, .. }: &Known,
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
            report(visit, [former, (&new, tensor)], None, queues, found);
        }
        let counts = |old: &&Access| !is_kernel_elsewhere([old.contact(), new.contact()], visit.source(), buffers);
        let Some(old) = self.tensors.add(id, &new, queues, counts).filter(|_| !is_reported) else { return };
        let (pair, sites) = ([(&old, tensor), (&new, tensor)], [old.site, new.site]);
        let is_repeat =
            |(_, known, _): &&mut (_, [Site; 2], _)| known.map(|it| it.origin()) == sites.map(|it| it.origin());
        if old.touch.overlaps(&new.touch) {
            report(visit, pair, None, queues, found);
        } else if let Some((.., finding)) = self.suspected.iter_mut().find(is_repeat) {
            finding.count += u64::from(!part.is_sliced);
        } else if !part.is_sliced && self.suspected.len() < MAX_SUSPECTED {
            let mut own = Findings::default();
            report(visit, pair, None, queues, &mut own);
            self.suspected.extend(own.sorted(&[]).pop().map(|finding| (id, sites, finding)));
        }
    }
}

/// Each access comes with what it touched. Those differ where a pool has handed the same bytes out again.
fn report(visit: &Visit, pair: [(&Access, &Buffer); 2], clash: Option<Clash>, queues: &Queues, found: &mut Findings) {
    let [(old, former), (new, buffer)] = pair;
    // Each launch of a graph makes its own memory anew.
    if buffer.allocation.in_graph && old.node.is_some() && new.node.is_some()
        || buffer.allocation.kind == MemoryKind::Descriptor
    {
        return;
    }
    let doubt = (clash.map(|clash| clash.doubt).or(doubt_about(&old.touch, &new.touch)))
        .or(old.may_be_done.then_some("HIP may finish the first before its call returns, but does not promise to."))
        .or(queues
            .may_hide_order_since(old.site.seq)
            .then_some("A flag in memory or a host function could order them unseen."))
        .or(old.node.or(new.node).and(visit.doubt_about_graphs()));
    found.add((KIND, Severity::error_if(doubt.is_none())), (&new.site, Some(&old.site)), |finding| {
        let (source, reused) = (visit.source(), Some(former).filter(|former| former.made != buffer.made));
        let [first, second] = [0, 1].map(|side| {
            let ((one, buffer), deed) = (pair[side], clash.map(|clash| clash.deeds[side]));
            format!("{} {}", one.name(source, queues), one.contact().phrase(deed, buffer))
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
