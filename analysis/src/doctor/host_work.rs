//! The latest work that touches memory which the CPU shares. Through that, the program and the GPU can wait for each
//! other with no call.

use super::access::Access;
use super::buffers::Buffers;
use super::queues::{Queues, point};
use super::touches::How;
use super::visit::Visit;
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_kernels::{Deed, Start};
use hiptape_state::order::{Lane, Point};
use hiptape_state::{Graph, Step};
use std::collections::VecDeque;

const MAX_ACCESSES: usize = 256;
const MAX_GATES: usize = 64;
/// No longer copy or fill is taken for a flag.
const FLAG_BYTES: u64 = 8;

#[derive(Clone)]
pub struct HostAccess {
    pub access: Access,
    /// When its call began.
    pub start_ns: u64,
    /// The oldest of those that the program had not waited for when this was queued.
    pub unfinished_from: Seq,
    /// It comes after a host function, or a wait for a value, that may not have ended. Until then its memory is the CPU's.
    pub is_gated: bool,
}

#[derive(Clone, Default)]
pub struct HostWork {
    /// The oldest first.
    accesses: VecDeque<HostAccess>,
    gates: VecDeque<Point>,
}

impl HostWork {
    pub fn accesses(&self) -> impl DoubleEndedIterator<Item = &HostAccess> + Clone {
        self.accesses.iter()
    }

    /// Takes in a step that has been queued.
    pub fn follow(&mut self, visit: &Visit, (step, lane): (&Step, Lane), accesses: &[Access], queues: &Queues) {
        let is_gate = |action: &Action| matches!(action, Action::CallsHost { .. } | Action::WaitsForValue(_));
        let mut has_gate = is_gate(&step.action) && !visit.seen.is_networks;
        if let Action::LaunchesGraph { exec } = step.action {
            let graph = visit.seen.process.state.graphs.get(exec).filter(|graph| graph.has_links());
            Graph::for_each_once(graph.map(|it| &**it), |_| true, |node| has_gate |= node.work.iter().any(is_gate));
        }
        if has_gate {
            self.gates.truncate(MAX_GATES - 1);
            self.gates.push_front(point(visit.site.seq, lane, None));
        }
        let start_ns = visit.seen.call.start_ns;
        let is_over = |old: &Access| {
            queues.is_awaited(&old.point()) && !queues.is_wait_running(visit) && old.ran_until_ns <= start_ns
        };
        for access in accesses.iter().filter(|access| access.touch.is_shared) {
            self.gates.retain(|gate| !queues.is_awaited(gate) || queues.is_wait_running(visit));
            let is_gated = queues.is_host_function_running(visit)
                || self.gates.iter().any(|gate| gate.lane == lane || !queues.are_unordered(gate, &access.point()));
            if self.accesses.len() == MAX_ACCESSES || self.accesses.iter().all(|old| is_over(&old.access)) {
                self.accesses.drain(..self.accesses.len().min(MAX_ACCESSES / 2));
            }
            let unfinished = self.accesses.iter().find(|old| !is_over(&old.access));
            let unfinished_from = unfinished.map_or(access, |old| &old.access).site.seq;
            self.accesses.push_back(HostAccess { access: access.clone(), start_ns, unfinished_from, is_gated });
        }
    }

    /// Whether the program can have learnt by polling a flag, before this call, that the work had finished.
    pub fn may_have_polled_for(&self, work: &Access, visit: &Visit, buffers: &Buffers) -> bool {
        let sets_flag = |later: &Access| match later.contact().kernels_use(visit.source(), buffers) {
            None => {
                matches!(later.touch.how, How::Writes | How::Fills) && later.touch.end - later.touch.start <= FLAG_BYTES
            }
            Some(found) => {
                let is_read = |(_, start): (Deed, Start)| !matches!(start, Start::Presumed(_));
                let is_word = buffers.get(later.touch.buffer).is_some_and(|it| it.allocation.size <= FLAG_BYTES);
                let is_known = later.contact().deeds(visit.source(), buffers).any(is_read);
                found.does(Deed::Updates) || found.may_write && (is_word || !is_known) && later.touch != work.touch
            }
        };
        let later = self.accesses.iter().rev().map(|it| &it.access).take_while(|it| it.site.seq >= work.site.seq);
        work.ran_until_ns < visit.seen.call.start_ns && later.filter(|it| it.site.seq < visit.site.seq).any(sets_flag)
    }
}
