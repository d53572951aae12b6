//! Takes in the work that one call queues: sends its uploads, and notes what it will write.

use super::memory::{HostMemory, scene};
use super::nodes::NETWORKS;
use super::outstanding::{HostFunction, Origin, Source, Work, Write};
use super::polls::{Hint, Past, read_word};
use super::samples::MAX_KERNELS;
use super::shadow::Shadow;
use super::watched::Scene;
use crate::live::Live;
use crate::outbox::{Outbox, Payload};
use hiptape_formats::api::{Action, Memory, MemoryKind, Region};
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::Fact;
use hiptape_state::order::{Clock, HostNode, Link, Placed, Point};
use hiptape_state::{Graph, State, Step};
use std::ops::Range;
use std::sync::Arc;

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

/// Takes in one step.
pub struct Queuing<'a> {
    pub host: &'a mut HostMemory,
    pub write_keys: &'a mut Vec<(u64, u64)>,
    pub placed: &'a Placed,
    pub state: &'a State,
    pub live: &'a Live,
    pub outbox: &'a mut Outbox,
    /// The node of a graph that it has come to.
    pub node: Option<Seq>,
}

impl Queuing<'_> {
    /// The step is the first of `steps`. `given` are the pointers to watched memory in its kernel's arguments.
    pub fn add(mut self, steps: &[Step], given: &[u64]) {
        match (steps[0].action, Link::of(steps)) {
            (Action::LaunchesGraph { exec }, _) => self.state.graphs.get(exec).into_iter().for_each(|g| self.graph(g)),
            (Action::Launches { .. }, _) => self.kernel(given),
            (Action::CallsHost { function }, _) => self.host_function(function, None),
            (_, Some(Link::Writes { word, value })) => self.fill(&word, Some(value)),
            (action, _) => self.work(action),
        }
    }

    /// Records what a copy's destination holds before it.
    pub fn keep(&mut self, region: &Region) {
        if let side @ (Side::Shared | Side::Pageable) = self.side(region) {
            self.upload(region, side);
        }
    }

    fn graph(&mut self, graph: &Graph) {
        let (placed, known) = (self.placed, self.host.outstanding.version());
        for node in placed.launch.iter().flat_map(|launch| &launch.host_nodes) {
            self.node = Some(node.node);
            self.host_function(node.function, Some(node));
        }
        let (is_unsure, mut kernels) = (self.state.graphs.lost_track_at().is_some(), Vec::new());
        graph.for_each_running(&mut |node| {
            self.node = Some(node.set_by);
            for &action in node.work.iter().filter(|_| node.set_by.0 & NETWORKS == 0) {
                match action {
                    Action::Launches { .. } if !is_unsure => {
                        let given = self.host.nodes.get(node.set_by).map(|handed| handed.given.clone());
                        self.kernel(&given.unwrap_or_default());
                        kernels.extend(self.host.samples.is_on().then_some(node.set_by));
                    }
                    action => self.work(action),
                }
            }
        });
        let HostMemory { nodes, samples, outstanding, .. } = self.host;
        let last = kernels[kernels.len().saturating_sub(MAX_KERNELS)..].iter().filter_map(|&call| nodes.get(call));
        last.for_each(|handed| samples.add_kernel(&handed.args));
        if is_unsure && outstanding.version() != known && !self.host.has_unsure_graph {
            self.host.has_unsure_graph = true;
            self.outbox.gap("the program edited a graph's node whose place is unknown, so what its graphs read from host memory and wrote there is unknown too".into());
        }
    }

    fn kernel(&mut self, given: &[u64]) {
        if self.host.watch.is_empty() {
            return;
        }
        let given: Vec<_> = given.iter().filter_map(|&pointer| self.host.watch.find(pointer)).collect();
        // No range starts at 0, so that stands for those that any kernel can reach.
        let any = self.host.watch.suspects_any_kernel().then_some(&0);
        given.iter().chain(any).for_each(|&start| self.writer(Some(start)));
        if !given.is_empty() {
            self.hint(Hint::Kernel(given));
        }
    }

    fn work(&mut self, action: Action) {
        match action {
            Action::Copies(transfer) => {
                let [dst, src] = [&transfer.dst, &transfer.src].map(|region| self.side(region));
                if dst != Side::Invalid && src != Side::Invalid {
                    let from_cpu = matches!(src, Side::Shared | Side::Pageable) && self.upload(&transfer.src, src);
                    self.hint_by_word(&transfer.dst, dst);
                    self.write(&transfer.dst, dst, !from_cpu);
                }
            }
            Action::Fills(region) => self.fill(&region, None),
            Action::WaitsForValue(word) => {
                self.host.polls.stream_waits_for(self.on_host(&word).base);
                self.host.outstanding.work.push((self.origin(), Work::Gate(None)));
            }
            Action::Launches { .. } | Action::Queues if !self.host.watch.is_empty() => self.writer(None),
            _ => {}
        }
    }

    fn fill(&mut self, region: &Region, value: Option<u64>) {
        let side = self.side(region);
        if self.node.is_some() {
            self.hint_by_word(region, side);
        }
        // A stream that waits for the value must not find it there early in a replay.
        if let Some(word) = self.shared_word(region, side).filter(|_| side == Side::Shared && value.is_some())
            && self.host.outstanding.writes_into(&word).next().is_none()
            && let Some(bytes) = self.live.range(&word)
        {
            self.outbox.buffer(word.start, bytes, Payload::Upload);
        }
        self.write(region, side, true);
        if let Some(word) = self.shared_word(region, side).filter(|_| self.node.is_none()) {
            self.host.polls.add_flag(word, value, self.past(), self.live);
        }
    }

    fn shared_word(&self, region: &Region, side: Side) -> Option<Range<u64>> {
        let span = self.on_host(region).span();
        (matches!(side, Side::Shared | Side::Watched(_)) && span.end - span.start <= 8).then_some(span)
    }

    fn hint_by_word(&mut self, region: &Region, side: Side) {
        let Some(word) = self.shared_word(region, side) else { return };
        if self.host.outstanding.writes_into(&word).next().is_none() {
            read_word(&word, self.live)
                .into_iter()
                .for_each(|found| self.hint(Hint::Copy { word: word.clone(), found }));
        }
    }

    fn hint(&mut self, hint: Hint) {
        if self.host.outstanding.writes().next().is_some() {
            self.host.polls.add_hint(hint, self.past());
        }
    }

    /// HIP goes by the pointer too, whatever direction the call states.
    fn side(&self, region: &Region) -> Side {
        let (span, allocations) = (self.on_host(region).span(), &self.state.allocations);
        let is_unreadable = |address| self.live.read(address, 1).is_none();
        match allocations.find(allocations.unalias(region.base)) {
            _ if region.base == 0 || span.is_empty() => Side::Device,
            Some(found) if found.kind != MemoryKind::Reserved && span.end > found.range().end => Side::Invalid,
            Some(found) if !allocations.shared_near(found.address).any(|shared| shared.contains(&span.start)) => {
                Side::Device
            }
            found => match self.host.watch.find(span.start) {
                Some(start) => Side::Watched(start),
                None if found.is_some_and(|found| found.kind.is_shared()) => Side::Shared,
                None if is_unreadable(span.start) => Side::Device,
                None if is_unreadable(span.end - 1) => Side::Invalid,
                None if found.is_some() => Side::Shared,
                None => Side::Pageable,
            },
        }
    }

    fn on_host(&self, region: &Region) -> Region {
        Region { base: self.state.allocations.unalias(region.base), ..*region }
    }

    /// Returns whether all of it is the CPU's own bytes. Those that the GPU is still to write, it writes at replay too.
    fn upload(&mut self, region: &Region, side: Side) -> bool {
        let (state, live) = (self.state, self.live);
        // HIP has taken pageable bytes by the time that the call returns.
        let is_held_up = self.host.outstanding.has_gate() && (side == Side::Shared || self.node.is_some());
        let mut uploaded = 0;
        for run in self.on_host(region).runs() {
            if let Some(shadow) = is_held_up.then(|| Shadow::of(&run, live)).flatten() {
                self.host
                    .outstanding
                    .work
                    .push((self.origin(), Work::Source(Source { shadow, changed: Ranges::default() })));
            }
            let Self { host, outbox, .. } = self;
            if host.outstanding.writes_into(&run).any(|write| host.polls.may_know(&write.origin.point))
                && !std::mem::replace(&mut host.has_unsure_upload, true)
            {
                let reason = "the program uploads bytes that it may have waited for by polling memory, so whether it had changed them is unknown";
                outbox.fact(Fact::Caveat { reason: reason.into() });
            }
            for part in host.outstanding.at_rest(run) {
                let Some(bytes) = live.range(&part) else { return false };
                outbox.buffer(part.start, bytes, Payload::Upload);
                host.watch.follow_pointers(part.start, bytes, scene!(host, state, live, outbox));
                uploaded += bytes.len() as u64;
            }
        }
        uploaded == region.bytes()
    }

    fn write(&mut self, region: &Region, side: Side, from_gpu: bool) {
        match side {
            Side::Device | Side::Invalid => {}
            Side::Watched(start) => {
                // It can run on into the next mapping.
                let stays = self.host.watch.find(self.on_host(region).span().end - 1) == Some(start);
                self.writer(stays.then_some(start))
            }
            Side::Shared | Side::Pageable => {
                let origin = self.origin();
                for range in self.on_host(region).runs() {
                    let Self { host, live, outbox, .. } = self;
                    // This is the last chance to see what the program may have read there.
                    let may_be_read = |old: &Write| {
                        old.origin.point.entered != origin.point.entered
                            && (host.polls.may_know(&old.origin.point)
                                || old.found.is_some_and(|found| read_word(&old.range, live) != Some(found)))
                    };
                    let earlier = host.outstanding.take_writes_into(&range, may_be_read);
                    host.read_back(earlier, true, live, outbox);
                    let is_alone = host.outstanding.writes_into(&range).next().is_none();
                    let found = (is_alone && side == Side::Shared).then(|| read_word(&range, live)).flatten();
                    self.write_keys.push(host.outstanding.add_write(Write {
                        origin: origin.clone(),
                        range,
                        from_gpu,
                        found,
                    }));
                }
            }
        }
    }

    fn writer(&mut self, given: Option<u64>) {
        self.host.outstanding.add_writer(self.origin(), given);
    }

    fn host_function(&mut self, id: u64, node: Option<&HostNode>) {
        let start = node.map_or_else(|| self.start(), |node| node.start.clone());
        let function = HostFunction { id, start, node: node.cloned() };
        self.host.outstanding.work.push((self.origin(), Work::Gate(Some(Box::new(function)))));
    }

    fn point(&self) -> Point {
        Point { node: self.node, ..self.placed.point }
    }

    /// The other calls' work that has finished when this starts.
    fn start(&self) -> Clock {
        match self.placed.launch.as_ref().zip(self.node) {
            Some((launch, node)) => launch.start_of(node),
            None => self.host.order.start_of(self.placed),
        }
    }

    fn origin(&self) -> Origin {
        Origin { point: self.point(), start: self.host.outstanding.has_gate().then(|| Arc::new(self.start())) }
    }

    fn past(&self) -> Past {
        Past { call: self.point(), before: self.start() }
    }
}
