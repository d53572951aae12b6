//! The engine's part in a call of RCCL's, which is never made, and in a graph that such a call was captured into.

use super::Engine;
use crate::calls::collectives::{Expected, Launched, NOT_RECORDED, Side, is_unrecorded};
use crate::calls::schedule::Entry;
use crate::protocol::event::Event;
use crate::worker::gpu::collectives::Transfer;
use crate::worker::gpu::collectives::parcels::copy;
use crate::worker::gpu::runtime::place;
use anyhow::{Context, Result, bail};
use hiptape_formats::api::Action;
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_state::{Graph, Step};
use std::sync::atomic::Ordering::Relaxed;

const NO_STREAM: &str = "a collective's stream is not one that the program made";

impl Engine {
    /// Runs on the thread that stands for the call's.
    pub fn stand_in_for_network(&mut self, entry: &Entry) {
        let (call, name) = (entry.call(), &self.trace.model[entry.call().function].name);
        let Some(function) = entry.function().filter(|function| function.no_replay.is_none()) else {
            let doubt = format!("{name} (call {}) may move bytes that the trace does not hold", call.seq);
            return self.reporter.send_once(name, || Event::Doubt(doubt));
        };
        if is_unrecorded(function, &call) {
            self.reporter.stop([Event::Doubt(NOT_RECORDED.into())]);
        }
        if call.exit.is_none() {
            self.note_lack(format!("{name} (call {}) never returned", call.seq));
        }
        self.reporter.progress().calls.fetch_add(1, Relaxed);
        self.follower.apply(entry, &self.follower.steps(entry));
        let mut groups = std::mem::take(&mut self.collectives.groups);
        let exchanged = groups.take(function, &call, |launched, side| self.exchange(launched, side, call.thread));
        exchanged.unwrap_or_else(|error| self.fail(&error));
        self.collectives.groups = groups;
        self.compare_sent(self.collectives.waits);
    }

    fn exchange(&mut self, launched: &Launched, side: Side, thread: ThreadId) -> Result<()> {
        let &Launched { seq, id, ref collective } = launched;
        let (streams, runtime) = (&self.follower.state.streams, self.runtime);
        let (device, current) = (collective.member.device, streams.current_device(thread));
        let stream = streams.resolve_on(thread, collective.stream, device);
        let (is_captured, handle) =
            (streams.capture_of(stream).is_some(), self.stream_handle(stream).context(NO_STREAM)?);
        // SAFETY: it takes a number. A default stream is the current device's.
        let choose =
            |chosen: u32| (device != current).then(|| unsafe { runtime.check("hipSetDevice", &[chosen.into()]) });
        choose(device).transpose()?;
        for range in launched.ranges(side) {
            let len = range.end - range.start;
            let bound = self.memory.addresses.bound(range.start).filter(|it| len <= it.range.end - it.pointer);
            let Some(live) = bound.filter(|bound| bound.kind.is_some()).map(|bound| bound.pointer) else {
                bail!("a collective was given bytes that lie in no allocation")
            };
            if !is_captured {
                self.transfer(seq, &Transfer { id, side, range, live }, handle)?;
                continue;
            }
            let port = runtime.aside(device, move || {
                let mut port = 0u64;
                // SAFETY: the place takes a pointer.
                unsafe { runtime.check("hipMalloc", &[place(&mut port), len]) }.map(|()| port)
            })?;
            copy(runtime, if side == Side::Sent { (port, live) } else { (live, port) }, len, handle)?;
            self.collectives.ports.entry(seq).or_default().push(Transfer { id, side, range, live: port });
        }
        Ok(choose(current).transpose().map(drop)?)
    }

    fn transfer(&mut self, seq: Seq, transfer: &Transfer, stream: u64) -> Result<()> {
        let (&Transfer { id, side, ref range, live }, parcels) = (transfer, &mut self.collectives.parcels);
        match (self.collectives.stored.take((id, side), range, &mut self.blobs)?, side) {
            (Some(bytes), Side::Sent) => {
                return parcels.fetch(self.runtime, Expected { seq, address: range.start, bytes }, live, stream);
            }
            (Some(bytes), Side::Received) => return parcels.put(self.runtime, &bytes, live, stream),
            (None, _) => self.note_lack(format!("the collective of call {seq} did not finish in the recording")),
        }
        Ok(())
    }

    /// The replay goes on, since work that was queued before this may be why.
    fn note_lack(&mut self, what: String) {
        if self.collectives.lack.is_none() {
            let lack = format!("{what}, and one rank cannot show why: run hiptape doctor on the traces of all");
            self.reporter.send(Event::Caveat(self.collectives.lack.insert(lack).clone()));
        }
    }

    /// Fills the ports of the graphs that a call launches, or empties them.
    pub fn serve_ports(&mut self, entry: &Entry, steps: &[Step], side: Side) {
        for step in steps.iter().filter(|_| !self.collectives.ports.is_empty()).collect::<Vec<_>>() {
            let mut transfers = Vec::new();
            self.follower.for_each_running(step, &entry.call(), &mut |_, set_by| {
                transfers.extend(self.collectives.ports.get(&set_by).into_iter().flatten().cloned())
            });
            for transfer in transfers.iter().filter(|it| it.side == side && entry.status() == Some(0)) {
                let served = self
                    .stream_handle(step.stream)
                    .context(NO_STREAM)
                    .and_then(|it| self.transfer(entry.call().seq, transfer, it));
                served.unwrap_or_else(|error| self.fail(&error));
            }
        }
        self.compare_sent(false);
    }

    /// Compares what has arrived of the bytes that collectives sent.
    pub fn compare_sent(&mut self, waits: bool) {
        let parcels = &mut self.collectives.parcels;
        if !parcels.is_empty() && (waits || parcels.are_too_many()) && !self.follower.state.streams.is_any_captured() {
            // A fault shows at the program's own next wait.
            Self::drain(self.runtime, &self.devices);
        }
        parcels.collect(|expected, live| self.host_bytes.compare_sent(expected, live, &mut self.memory));
    }

    /// Whether a call tells the program of nodes in a graph that has copies here in the place of RCCL's kernels.
    /// It is a doubt if the program gets their handles, which may stand for other nodes.
    pub fn lists_stand_ins(&self, seq: Seq, steps: &[Step]) -> bool {
        let (graphs, mut is_any) = (&self.follower.state.graphs, false);
        for step in steps.iter().filter(|_| !self.collectives.ports.is_empty()) {
            let (graph, nodes) = match step.action {
                Action::ListsNodes { graph, nodes } | Action::ListsRoots { graph, nodes } => (graph, nodes),
                Action::ListsEdges { graph, from, .. } => (graph, from),
                _ => continue,
            };
            let (graph, ports) = (graphs.get(graph).map(|graph| &**graph), &self.collectives.ports);
            Graph::for_each_once(graph, |_| true, |node| is_any |= ports.contains_key(&node.set_by));
            if is_any && nodes.address != 0 {
                let doubt = format!("call {seq} lists the nodes of a graph with collectives, which has others here");
                self.reporter.send_once("listed", || Event::Caveat(doubt));
            }
        }
        is_any
    }
}
