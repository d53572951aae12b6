//! Takes in the work that one call queues: sends its uploads, and notes what it will write.

use super::outstanding::{Origin, Work, Write};
use super::shadow::Shadow;
use super::watch::Scene;
use super::{HostMemory, InFlight, scene};
use crate::live::Live;
use crate::outbox::{Buffer, Outbox};
use hiptape_formats::api::{Action, Memory, MemoryKind, Region};
use hiptape_formats::state::{Graph, State, Step, Stream};

#[derive(Clone, Copy, PartialEq)]
enum Side {
    /// Device memory, an array, a variable, or nothing that we can read.
    Device,
    /// With the start of the watched range.
    Watched(u64),
    Shared,
    Pageable,
    /// It overruns its allocation, so HIP will refuse it.
    Invalid,
}

pub struct Queuing<'a> {
    host: &'a mut HostMemory,
    call: &'a mut InFlight,
    state: &'a State,
    live: &'a Live,
    outbox: &'a mut Outbox,
    stream: Stream,
    in_graph: bool,
}

impl<'a> Queuing<'a> {
    pub fn new(
        host: &'a mut HostMemory,
        call: &'a mut InFlight,
        state: &'a State,
        live: &'a Live,
        outbox: &'a mut Outbox,
    ) -> Self {
        Self { host, call, state, live, outbox, stream: Stream::Null { device: 0 }, in_graph: false }
    }

    /// `given` are the watched ranges in its kernel's arguments.
    pub fn add(mut self, step: &Step, given: &[u64]) {
        self.stream = step.stream;
        // Order matters only among work that we are waiting for.
        if !self.host.outstanding.is_empty() {
            self.origin();
        }
        match step.action {
            Action::LaunchesGraph { exec } => {
                self.in_graph = true;
                let Some(graph) = self.state.graphs.get(exec) else { return };
                let mut is_alone = None;
                graph.for_each_running(&mut |node| {
                    for id in host_functions(&node.work) {
                        self.gate(Some(id), *is_alone.get_or_insert_with(|| graph.is_chain()));
                    }
                });
                self.graph(graph, &[], is_alone.is_some());
            }
            Action::Launches { .. } if !self.host.watch.is_empty() => {
                // No range starts at 0, so that stands for those that any kernel can reach.
                given.iter().chain([&0]).for_each(|&start| self.writer(Some(start)));
            }
            Action::CallsHost { function } => self.gate(Some(function), true),
            Action::WaitsForEvent { event } => {
                let frontier = self.host.order.of_event(event);
                self.call.lanes.iter_mut().for_each(|(_, after)| after.join(&frontier));
            }
            action => self.work(action, &[]),
        }
    }

    /// `before` are the host nodes that wait for the whole graph.
    fn graph(&mut self, graph: &Graph, before: &[u64], has_host_nodes: bool) {
        let mut waiting = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate().filter(|_| has_host_nodes) {
            let mut ids: Vec<_> = host_functions(&node.work).collect();
            node.child
                .iter()
                .for_each(|child| child.for_each_running(&mut |inner| ids.extend(host_functions(&inner.work))));
            waiting.extend(ids.into_iter().map(|id| (id, graph.ancestors(index))));
        }
        for (index, node) in graph.nodes.iter().enumerate().filter(|(_, node)| !node.disabled) {
            let own = waiting.iter().filter(|(_, ancestors)| ancestors[index]).map(|(id, _)| *id);
            let before: Vec<_> = before.iter().copied().chain(own).collect();
            node.work.iter().for_each(|&action| self.work(action, &before));
            if let Some(child) = &node.child {
                self.graph(child, &before, has_host_nodes);
            }
        }
    }

    fn work(&mut self, action: Action, before: &[u64]) {
        match action {
            Action::Copies(transfer) => {
                let [dst, src] = [&transfer.dst, &transfer.src].map(|region| self.side(region));
                self.call.touches_host |= [dst, src] != [Side::Device; 2];
                if dst != Side::Invalid && src != Side::Invalid {
                    let from_cpu = matches!(src, Side::Shared | Side::Pageable) && self.upload(&transfer.src, src);
                    self.write(&transfer.dst, dst, !from_cpu, before);
                }
            }
            Action::Fills(region) => {
                let side = self.side(&region);
                self.call.touches_host |= side != Side::Device;
                self.write(&region, side, true, before);
            }
            Action::WaitsForValue(_) => self.gate(None, true),
            Action::Launches { .. } | Action::Queues if !self.host.watch.is_empty() => self.writer(None),
            _ => {}
        }
    }

    /// HIP goes by the pointer too, whatever direction the call states.
    fn side(&self, region: &Region) -> Side {
        let (span, allocations) = (region.span(), &self.state.allocations);
        match allocations.find(allocations.unalias(region.base)) {
            _ if region.base == 0 || span.is_empty() => Side::Device,
            Some(found)
                if found.kind != MemoryKind::Reserved
                    && span.end - region.base > found.range().end - allocations.unalias(region.base) =>
            {
                Side::Invalid
            }
            Some(found) if !found.kind.is_shared() => Side::Device,
            found => match self.host.watch.find(allocations.unalias(region.base)) {
                Some(start) => Side::Watched(start),
                None if found.is_some() => Side::Shared,
                None if self.live.read(span.start, 1).is_none() => Side::Device,
                None if self.live.read(span.end - 1, 1).is_none() => Side::Invalid,
                None => Side::Pageable,
            },
        }
    }

    fn on_host(&self, region: &Region) -> Region {
        Region { base: self.state.allocations.unalias(region.base), ..*region }
    }

    /// Returns whether all of it is the CPU's own bytes. Those that the GPU is still to write, it writes at replay too.
    fn upload(&mut self, region: &Region, side: Side) -> bool {
        let Self { host, state, live, .. } = self;
        let (state, live) = (*state, *live);
        // HIP has taken pageable bytes by the time that the call returns.
        let is_held_up = host.outstanding.has_gate() && (side == Side::Shared || self.in_graph);
        let mut uploaded = 0;
        for run in self.on_host(region).runs() {
            if let Some(shadow) = is_held_up.then(|| Shadow::of(&run, live)).flatten() {
                let origin = self.origin();
                self.host.outstanding.work.push((origin, Work::Source(shadow)));
            }
            let Self { host, outbox, .. } = self;
            for part in host.outstanding.at_rest(run) {
                let Some(bytes) = live.range(&part) else { return false };
                outbox.buffer(part.start, bytes, Buffer::Upload);
                host.watch.follow_pointers(part.start, bytes, scene!(host, state, live, outbox));
                uploaded += bytes.len() as u64;
            }
        }
        uploaded == region.bytes()
    }

    fn write(&mut self, region: &Region, side: Side, from_gpu: bool, before: &[u64]) {
        match side {
            Side::Device | Side::Invalid => {}
            Side::Watched(start) => self.writer(Some(start)),
            Side::Shared | Side::Pageable => {
                // HIP finishes even an asynchronous copy to pageable memory before it returns.
                self.call.is_synchronous |= side == Side::Pageable && !self.in_graph;
                let origin = self.origin();
                for range in self.on_host(region).runs() {
                    let key = self.host.outstanding.add_write(Write { origin, range, from_gpu, before: before.into() });
                    self.call.write_keys.push(key);
                }
            }
        }
    }

    fn writer(&mut self, given: Option<u64>) {
        let origin = self.origin();
        self.host.outstanding.add_writer(origin, given);
        self.host.watch.unsettle(given);
        self.host.was_busy = true;
    }

    fn gate(&mut self, host_function: Option<u64>, is_alone: bool) {
        let origin = self.origin();
        let after = self.call.lanes.last().map(|(_, after)| after.clone()).unwrap_or_default();
        self.host.outstanding.work.push((origin, Work::Gate { host_function, after, is_alone }));
    }

    /// Puts the call's work in its place on its lane.
    fn origin(&mut self) -> Origin {
        let (lane, entered) = (self.host.order.lane(self.stream, &self.state.streams), self.call.entered);
        if self.call.lanes.last().is_none_or(|(last, _)| *last != lane) {
            self.call.lanes.push((lane, self.host.order.of_lane(lane, entered, true)));
        }
        Origin { lane, entered, returned: u64::MAX }
    }
}

fn host_functions(work: &[Action]) -> impl Iterator<Item = u64> {
    work.iter().filter_map(|action| if let Action::CallsHost { function } = action { Some(*function) } else { None })
}
