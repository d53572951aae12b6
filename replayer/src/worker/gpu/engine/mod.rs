//! Replays one call at a time, and holds all that stands for the recorded runtime here.

pub mod collectives;
pub mod ending;
pub mod finish;
pub mod host_functions;
pub mod issued;
pub mod library;
pub mod lifetimes;
pub mod routine;
pub mod start;

use crate::calls::handed::Signatures;
use crate::calls::schedule::{Entry, Follower};
use crate::protocol::event::Event;
use crate::worker::gpu::code::CodeStore;
use crate::worker::gpu::collectives::Collectives;
use crate::worker::gpu::confinement::Confinement;
use crate::worker::gpu::fences::{Fence, Fences, LiveStream};
use crate::worker::gpu::handles::Handles;
use crate::worker::gpu::library::Libraries;
use crate::worker::gpu::memory::Memory;
use crate::worker::gpu::runtime::{Refused, Runtime};
use crate::worker::gpu::sharing::Sharing;
use crate::worker::gpu::status::Statuses;
use crate::worker::host_bytes::{HostBytes, Moment, Setting};
use crate::worker::host_runs::HostRuns;
use crate::worker::lookup::Lookup;
use crate::worker::reporter::Reporter;
use hiptape_formats::ids::{CodeId, Seq};

use anyhow::Error;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::{BlobReader, Blocks, BlocksBuf, Trace};
use hiptape_state::{STREAM_PER_THREAD, Step, Stream};
use issued::Issued;
use std::collections::BTreeSet;
use std::time::Duration;

pub struct Engine {
    pub reporter: &'static Reporter,
    pub runtime: &'static Runtime,
    pub follower: Follower,
    pub memory: Memory,
    pub code: CodeStore,
    pub collectives: Collectives,
    pub handles: Handles,
    pub statuses: Statuses,
    pub trace: &'static Trace,
    blobs: BlobReader<'static>,
    host_bytes: HostBytes,
    host_runs: HostRuns,
    fences: Fences,
    needs_fences: bool,
    sharing: Sharing,
    pub signatures: Signatures,
    devices: BTreeSet<u32>,
    /// Pageable memory that graphs copy from or to at any time.
    in_graphs: Ranges,
    /// How long it took for each call that had not returned in the recording to return here.
    returned_after: Vec<(Seq, Duration)>,
    confinement: Confinement,
    libraries: Libraries,
}

/// What a worker has set up before its first call.
pub struct Parts {
    pub trace: &'static Trace,
    pub runtime: &'static Runtime,
    pub memory: Memory,
    pub code: CodeStore,
    pub statuses: Statuses,
    pub host_bytes: HostBytes,
    pub libraries: Libraries,
    pub sharing: Sharing,
    pub devices: BTreeSet<u32>,
    pub needs_fences: bool,
}

impl Engine {
    pub fn new(reporter: &'static Reporter, parts: Parts) -> Self {
        let Parts { trace, runtime, memory, code, statuses, host_bytes, libraries, sharing, devices, needs_fences } =
            parts;
        let (follower, handles, signatures, in_graphs, returned_after, confinement) = Default::default();
        let (blobs, fences) = (trace.blobs(), Fences::new(runtime));
        Self {
            reporter,
            runtime,
            follower,
            memory,
            code,
            statuses,
            trace,
            blobs,
            handles,
            host_bytes,
            collectives: Collectives::default(),
            host_runs: HostRuns::default(),
            fences,
            needs_fences,
            sharing,
            signatures,
            devices,
            in_graphs,
            returned_after,
            confinement,
            libraries,
        }
    }

    pub fn lookup(&self) -> Lookup<'_> {
        Lookup { addresses: &self.memory.addresses, state: &self.follower.state }
    }

    pub fn forget_streams(&mut self, is_going: &dyn Fn(Stream) -> bool) {
        self.fences.forget(is_going);
        self.memory.filler.forget_streams(is_going);
    }

    /// Where a variable lies on a device, whether or not the program ever named it.
    pub fn variable(&mut self, code: CodeId, name: &str, size: u64, device: u32) -> anyhow::Result<u64> {
        self.code.variable(code, name, size, device, &self.handles, &mut self.blobs)
    }

    /// Puts in place what the CPU wrote for a call that has not started, since that is in the call's own blocks.
    pub fn anticipate(&mut self, entry: &Entry) {
        let symbol = entry.call().inputs.any_symbol();
        let placed = symbol.map_or(Ok(()), |symbol| self.code.place_managed(symbol, &mut self.memory));
        placed.unwrap_or_else(|error| self.fail(&error));
        self.host_blocks(entry, Moment::Entry);
    }

    /// Ends a replay that cannot go on.
    pub fn give_up(&self, error: &Error) -> ! {
        self.reporter
            .stop([Event::Doubt(format!("the replay stopped at call {}: {error:#}", self.reporter.progress().seq()))])
    }

    /// As [`Self::give_up`], for an error of the replayer's own calls, which fail too once a kernel has faulted.
    pub fn fail(&self, error: &Error) -> ! {
        let fault = error.downcast_ref().map(|refused: &Refused| refused.status).filter(|&status| is_gpu_fault(status));
        match fault {
            Some(status) => self.reporter.stop(self.statuses.fault(self.reporter.progress().seq(), Some(0), status)),
            None => self.give_up(error),
        }
    }

    pub fn device(&self, step: &Step) -> u32 {
        self.follower.state.streams.device_of(step.stream)
    }

    fn stream_handle(&self, stream: Stream) -> Option<u64> {
        match stream {
            Stream::Null { .. } => Some(0),
            Stream::PerThread { .. } => Some(STREAM_PER_THREAD),
            Stream::Created { handle } => self.handles.named("hipStream_t", handle),
        }
    }

    pub fn live_stream(&self, step: &Step) -> Option<LiveStream> {
        let handle = self.stream_handle(step.stream)?;
        // A wait for an event runs, and may have drawn its stream into a capture.
        let is_running = step.runs() && self.follower.state.streams.capture_of(step.stream).is_none();
        is_running.then(|| LiveStream { recorded: step.stream, handle, device: self.device(step) })
    }

    fn fences_after(&mut self, steps: &[Step]) -> Vec<Fence> {
        let work = steps.iter().filter(|step| self.needs_fences && step.action.is_work());
        let streams: Vec<_> = work.filter_map(|step| self.live_stream(step)).collect();
        streams.into_iter().map(|stream| self.fences.lend(stream)).collect()
    }

    fn place_fences(&mut self, issued: &mut Issued) {
        issued.fences.drain(..).for_each(|fence| self.fences.place(fence));
    }

    pub fn host_blocks(&mut self, entry: &Entry, moment: Moment) {
        let call = entry.call();
        let (blocks, time) = match call.exit {
            Some(exit) if moment != Moment::Entry => (exit.outputs, exit.end_ns),
            _ => (call.inputs, call.start_ns),
        };
        let left = self.host_runs.left_of(call.seq, moment == Moment::Entry, blocks);
        let blocks = left.as_ref().map_or(blocks, BlocksBuf::blocks);
        let sifted = self.libraries.nested.sift(call.thread, blocks, entry.within.is_some());
        let blocks = sifted.as_ref().map_or(blocks, BlocksBuf::blocks);
        self.act_on(blocks, entry, time, moment);
    }

    pub fn act_on(&mut self, blocks: Blocks, entry: &Entry, time: u64, moment: Moment) {
        self.catch_up(entry, blocks);
        self.apply_blocks(blocks, entry, time, moment, true);
    }

    fn apply_blocks(&mut self, blocks: Blocks, entry: &Entry, time: u64, moment: Moment, may_wait: bool) {
        let mut setting = Setting {
            seq: entry.call().seq,
            time,
            moment,
            device: &mut self.memory,
            blobs: &mut self.blobs,
            is_running: &|| may_wait && !self.fences.are_passed(),
            host_runs: &self.host_runs,
        };
        if let Err(error) = self.host_bytes.apply(blocks, &mut setting) {
            self.fail(&error);
        }
    }

    pub fn wait_for_all(&self) -> u64 {
        Self::drain(self.runtime, &self.devices)
    }

    /// Waits for every device that the program used. Returns the first status that is not success.
    pub fn drain(runtime: &'static Runtime, devices: &BTreeSet<u32>) -> u64 {
        devices.iter().find_map(|&device| runtime.wait_for(device).err()).map_or(0, |refused| refused.status)
    }
}
