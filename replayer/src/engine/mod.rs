//! Replays one call: prepares it and issues it.

mod finish;
mod library;
mod lifetimes;
mod routine;

pub use routine::{Recipe, Repeat, Workbench};

use crate::arguments::{Arguments, Builder, Extents};
use crate::board::{Event, Reporter};
use crate::code::CodeStore;
use crate::confinement::Confinement;
use crate::experiments::lab::{Lab, Trial};
use crate::fences::{Fences, LiveStream};
use crate::flow::Signatures;
use crate::handles::Handles;
use crate::host_bytes::{HostBytes, Moment, Reach, Setting};
use crate::hsa::steering::steered;
use crate::library::{Libraries, supply_tensors};
use crate::memory::{Memory, Request, is_special};
use crate::runtime::{Callable, Refused, Runtime};
use crate::schedule::{Entry, Follower};
use crate::sharing::Sharing;
use crate::status::Statuses;
use anyhow::{Context, Error, Result, anyhow};
use hiptape_formats::api::{Action, Function, Library, Model, Region, Role};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_formats::trace::{BlobReader, Blocks, BlocksBuf, Call, Trace};
use hiptape_state::{STREAM_PER_THREAD, Step, Stream};
use lifetimes::Destruction;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub struct Engine {
    pub reporter: &'static Reporter,
    pub runtime: &'static Runtime,
    pub trace: &'static Trace,
    pub blobs: BlobReader<'static>,
    pub follower: Follower,
    pub handles: Handles,
    pub memory: Memory,
    pub code: CodeStore,
    pub host_bytes: HostBytes,
    pub fences: Fences,
    pub needs_fences: bool,
    pub statuses: Statuses,
    pub sharing: Sharing,
    pub signatures: Signatures,
    pub devices: BTreeSet<u32>,
    /// Pageable memory that graphs copy from or to at any time.
    pub in_graphs: Ranges,
    /// How long it took for each call that had not returned in the recording to return here.
    pub returned_after: Vec<(hiptape_formats::ids::Seq, Duration)>,
    pub confinement: Confinement,
    /// Host functions, experiments and other workers all need a turn for each call.
    pub takes_shortcuts: bool,
    /// Only with experiments.
    pub lab: Option<Box<Lab>>,
    pub libraries: Libraries,
}

/// A call between its two turns.
pub struct Issued {
    pub entry: Entry,
    pub function: &'static Function,
    callable: &'static Callable,
    pub steps: Vec<Step>,
    pub arguments: Arguments,
    pub requests: Vec<Request>,
    pub result: Vec<u8>,
    took: Duration,
    destruction: Destruction,
    pub trial: Option<Box<Trial>>,
}

impl Issued {
    fn new(entry: Entry, function: &'static Function, callable: &'static Callable, arguments: Arguments) -> Self {
        let (steps, requests, result, took, destruction, trial) = Default::default();
        Self { entry, function, callable, steps, arguments, requests, result, took, destruction, trial }
    }

    pub fn is_wait(&self) -> bool {
        self.entry.call().exit.is_some()
            && self.steps.iter().all(|step| matches!(step.action, Action::Waits(_)))
            && !self.steps.is_empty()
    }

    /// A poll that succeeded in the recording is a wait here.
    pub fn invoke(&mut self, runtime: &Runtime) {
        let withheld = matches!(self.destruction, Destruction::Withheld).then(|| self.entry.status().unwrap_or(0));
        if withheld.is_some() && self.steps.iter().any(|step| matches!(step.action, Action::Waits(_))) {
            // SAFETY: the call has no arguments. The program may have relied on the wait in the one that is withheld.
            _ = unsafe { runtime.check("hipDeviceSynchronize", &[]) };
        }
        if let Some(status) = withheld.or_else(|| self.trial.as_mut()?.issue_part()) {
            self.result = status.to_le_bytes()[..self.function.result.size].into();
            return;
        }
        let started = self.entry.call().exit.is_none().then(Instant::now);
        let waits = self.function.traits.polls && self.entry.status() != Some(NOT_READY);
        loop {
            // SAFETY: the builder has made every pointer valid, or as invalid as it was in a call that failed.
            let call = || unsafe { self.callable.call(&self.arguments.bytes) };
            self.result = match self.requests.first_mut() {
                Some(request) => steered(&mut request.aim, call),
                None => call(),
            };
            if !waits || self.function.status(&self.result) != NOT_READY {
                break;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        self.took = started.map(|started| started.elapsed()).unwrap_or_default();
    }
}

impl Engine {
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

    /// Everything up to the call itself. `None` if it is not issued.
    pub fn start(&mut self, entry: Entry) -> Option<Issued> {
        let (call, progress) = (entry.call(), self.reporter.progress());
        progress.seq.store(entry.replayed_as().0, Relaxed);
        if entry.within.is_some() {
            self.follow_nested(&entry);
            return None;
        }
        if let Some(function) = entry.function().filter(|function| function.traits.dispensable) {
            let (name, reason) = (&function.name, function.no_replay.as_deref().unwrap_or_default());
            self.reporter.send_once(name, || Event::Note(format!("{name} was left out: {reason}")));
            return None;
        }
        if entry.function().is_some_and(|function| function.traits.registers) {
            progress.calls.fetch_add(1, Relaxed);
            return None;
        }
        let steps = self.follower.steps(&entry);
        let issued = self.prepare(&entry, &steps, false).inspect_err(|error| {
            let name = &self.trace.model[call.function].name;
            self.reporter
                .send_once(name, || Event::Doubt(format!("{name} (call {}) cannot be replayed: {error:#}", call.seq)));
        });
        // HIP keeps a stack of launch configurations, and a later call would crash on one that is missing.
        let only_configures = entry.function().is_some_and(|function| function.stream.is_some())
            && steps.iter().all(|step| step.action == Action::ConfiguresLaunch);
        let issued =
            issued.or_else(|error| if only_configures { self.prepare(&entry, &steps, true) } else { Err(error) });
        self.follower.apply(&entry, &steps);
        progress.calls.fetch_add(issued.is_ok().into(), Relaxed);
        progress.stuck_calls.fetch_add((issued.is_ok() && call.exit.is_none()).into(), Relaxed);
        let mut issued = issued.ok()?;
        if issued.function.library == Library::Hip {
            issued.steps = steps;
        }
        self.in_lab(|lab, engine| lab.before(engine, &mut issued));
        Some(issued)
    }

    /// The arguments of an earlier call, as they are now. What has been destroyed since gets a harmless stand-in.
    pub fn arguments_again(&mut self, call: Call, function: &Function) -> Result<Arguments> {
        let arguments = self.builder(call, function).build(function)?;
        self.confinement.check(function, &arguments, false)?;
        Ok(arguments)
    }

    fn builder<'a>(&'a mut self, call: Call<'a>, function: &Function) -> Builder<'a> {
        Builder {
            call,
            succeeded: false,
            is_library: function.library != Library::Hip,
            extents: Extents::AsRecorded,
            only_asks: false,
            forgives_streams: false,
            has_recorded_release: self.statuses.has_recorded_release(),
            overrun: &[],
            hint: 0,
            facts: &self.trace.facts,
            addresses: &self.memory.addresses,
            handles: &self.handles,
            code: &mut self.code,
            blobs: &mut self.blobs,
            sharing: &self.sharing,
            arguments: Arguments::default(),
        }
    }

    fn prepare(&mut self, entry: &Entry, steps: &[Step], forgives_streams: bool) -> Result<Issued> {
        let (call, succeeded) = (entry.call(), entry.status() == Some(0));
        let recorded = &self.trace.model[call.function];
        let unknown = || recorded.no_replay.clone().unwrap_or("it was recorded with another signature".into());
        let (id, function) = entry.id.zip(entry.function()).with_context(unknown)?;
        function.no_replay.iter().try_for_each(|reason| Err(anyhow!("{reason}")))?;
        anyhow::ensure!(call.exit.is_none() || entry.status().is_some(), "an exception ended it");
        let callable = self
            .runtime
            .function(id)
            .with_context(|| format!("this machine's {} lacks it", function.library.name()))?;

        if function.library == Library::Miopen {
            supply_tensors(function, call, &mut self.handles, self.runtime);
        }
        let requests = if succeeded { self.request_memory(function, call, steps)? } else { Vec::new() };
        let mut values = Model::builtin().arguments(function, call.args).map(|(_, value)| value);
        let extents = match values.find(|value| matches!(value.role(), Role::Allocation)) {
            _ if requests.iter().any(Request::wants_twin) => Extents::Cut,
            Some(allocation) => Extents::InTwin(allocation.word()),
            None => Extents::AsRecorded,
        };
        let overrun = if succeeded { Vec::new() } else { self.overrun(steps) };
        // The call's arguments may point at them.
        call.inputs.any_symbol().map_or(Ok(()), |symbol| self.code.place_managed(symbol, &mut self.memory))?;
        let hint = requests.first().map_or(0, |request| request.recorded.start);
        let has_failed = call.exit.is_some() && !succeeded;
        let uses_memory = |step: &Step| step.action.is_work() || matches!(step.action, Action::Exposes { .. });
        let only_asks = !succeeded && function.library == Library::Hip && !steps.iter().any(uses_memory);
        let builder = self.builder(call, function);
        let arguments = Builder { succeeded, extents, only_asks, forgives_streams, overrun: &overrun, hint, ..builder }
            .build(function)?;
        self.confinement.check(function, &arguments, has_failed)?;
        if let Some(kernel) = call.inputs.any_symbol() {
            let device =
                steps.first().map_or(self.follower.state.streams.current_device(call.thread), |step| self.device(step));
            self.code.connect_managed(kernel, device, &mut self.memory)?;
        }
        self.host_blocks(entry, Moment::Entry);
        for step in steps.iter().filter(|_| !has_failed) {
            let allocations = &self.follower.state.allocations;
            if step.runs() && step.action.is_work() && self.needs_fences {
                let handed = || self.signatures.handed(&self.trace.facts, &call, allocations);
                let reach = || Reach::of(step.action, function, allocations, handed);
                self.host_bytes.queued(call.seq, call.start_ns, reach);
            }
            match step.action {
                Action::Frees { address }
                    if step.runs()
                        && !self.follower.state.allocations.find(address).is_some_and(|found| found.in_graph) =>
                {
                    // HIP may free an allocation by any address in it.
                    let start = self.memory.addresses.find(address).map_or(address, |found| found.recorded.start);
                    self.host_bytes.forget(start..start.saturating_add(1));
                    self.memory.begin_free(call.seq, start);
                }
                Action::Allocates { address, size, .. } => {
                    self.host_bytes.forget(address..address.saturating_add(1));
                    self.libraries.nested.reclaim(address..address.saturating_add(size));
                }
                Action::Unmaps { address, size } => self.host_bytes.forget(address..address.saturating_add(size)),
                Action::ResetsDevice if succeeded => self.memory.reset(self.device(step)),
                Action::Copies(transfer) => {
                    self.in_graphs
                        .extend([transfer.dst.span(), transfer.src.span()].into_iter().filter(|_| !step.runs()));
                }
                _ => {}
            }
        }
        let mut issued = Issued { requests, ..Issued::new(entry.clone(), function, callable, arguments) };
        if function.library != Library::Hip {
            self.before_library_call(&mut issued)?;
        }
        self.follow_lifetimes(id, &mut issued, steps);
        Ok(issued)
    }

    fn device(&self, step: &Step) -> u32 {
        self.follower.state.streams.device_of(step.stream)
    }

    pub fn live_stream(&self, step: &Step) -> Option<LiveStream> {
        let handle = match step.stream {
            Stream::Null { .. } => 0,
            Stream::PerThread { .. } => STREAM_PER_THREAD,
            Stream::Created { handle } => self.handles.named("hipStream_t", handle)?,
        };
        // A wait for an event runs, and may have drawn its stream into a capture.
        let is_running = step.runs() && self.follower.state.streams.capture_of(step.stream).is_none();
        is_running.then(|| LiveStream { recorded: step.stream, handle, device: self.device(step) })
    }

    fn request_memory(&mut self, function: &Function, call: Call, steps: &[Step]) -> Result<Vec<Request>> {
        let mut requests = Vec::new();
        for step in steps {
            if let Action::Allocates { kind, address: address @ 1.., size: size @ 1.. } = step.action {
                let (is_special, range) =
                    (is_special(kind, function, call.args), address..address.saturating_add(size));
                requests.push(self.memory.request(kind, is_special, range, self.device(step))?);
            }
        }
        Ok(requests)
    }

    /// The pointers from which a copy or a fill ran past the end of an allocation.
    fn overrun(&self, steps: &[Step]) -> Vec<u64> {
        let overruns = |side: &Region| {
            self.memory.addresses.find(side.base).is_some_and(|found| side.span().end > found.recorded.end)
        };
        steps.iter().flat_map(regions).filter(overruns).map(|side| side.base).collect()
    }

    pub fn host_blocks(&mut self, entry: &Entry, moment: Moment) {
        let call = entry.call();
        let (blocks, time) = match call.exit {
            Some(exit) if moment != Moment::Entry => (exit.outputs, exit.end_ns),
            _ => (call.inputs, call.start_ns),
        };
        let sifted = self.libraries.nested.sift(call.thread, blocks, entry.within.is_some());
        let blocks = sifted.as_ref().map_or(blocks, BlocksBuf::blocks);
        self.act_on(blocks, entry, time, moment);
    }

    fn act_on(&mut self, blocks: Blocks, entry: &Entry, time: u64, moment: Moment) {
        self.catch_up(entry, blocks);
        let mut setting = Setting {
            seq: entry.call().seq,
            time,
            moment,
            memory: &mut self.memory,
            blobs: &mut self.blobs,
            fences: &self.fences,
        };
        if let Err(error) = self.host_bytes.apply(blocks, &mut setting) {
            self.fail(&error);
        }
    }

    pub fn run_host_function(&mut self, entry: &Entry, is_start: bool) {
        self.reporter.progress().calls.fetch_add(is_start.into(), Relaxed);
        if entry.call().exit.is_none() {
            let seq = entry.call().seq;
            self.reporter.stop([Event::Doubt(format!(
                "the program's own host function never returned (call {seq}), and a trace does not hold its code"
            ))]);
        }
        self.host_blocks(entry, if is_start { Moment::Entry } else { Moment::HostFunctionExit });
    }

    /// Waits for every device that the program used. Returns the first status that is not success.
    pub fn drain(runtime: &'static Runtime, devices: &BTreeSet<u32>) -> u64 {
        devices.iter().find_map(|&device| runtime.wait_for(device).err()).map_or(0, |refused| refused.status)
    }
}

fn regions(step: &Step) -> impl Iterator<Item = Region> + use<> {
    match step.action {
        Action::Copies(transfer) => [Some(transfer.dst), Some(transfer.src)],
        Action::Fills(region) => [Some(region), None],
        _ => [None, None],
    }
    .into_iter()
    .flatten()
}
