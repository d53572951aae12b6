//! Replays one call: prepares it, issues it, and follows up what it did.

use crate::arguments::{Arguments, Builder, Handles};
use crate::board::{Event, Reporter};
use crate::code::CodeStore;
use crate::failure::{NOT_READY, is_gpu_fault};
use crate::fences::{Fences, LiveStream};
use crate::host_bytes::{HostBytes, Moment, Setting};
use crate::memory::{Mapping, Memory, Request};
use crate::outputs::{Checker, Mismatch, OwnMemory};
use crate::report::Difference;
use crate::runtime::{Callable, Runtime};
use crate::schedule::{Entry, Follower};
use crate::status::{Judgement, Statuses};
use anyhow::{Context, Error, Result, anyhow};
use hiptape_formats::api::{Action, Function, MemoryKind, Model, Region, Role, Variation};
use hiptape_formats::bytes::word;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::state::{Step, Stream};
use hiptape_formats::trace::{BlobReader, Content, Trace};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const STREAM_PER_THREAD: u64 = 2;
/// A stand-in for a smaller copy is not worth giving back.
const DISCARD_SIZE: u64 = 16 << 20;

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
    pub devices: BTreeSet<u32>,
    /// Pageable memory that graphs copy from or to at any time.
    pub in_graphs: Ranges,
    /// How long it took for each call that had not returned in the recording to return here.
    pub returned_after: Vec<(hiptape_formats::ids::Seq, Duration)>,
}

/// A call between its two turns.
pub struct Issued {
    entry: Entry,
    function: &'static Function,
    callable: &'static Callable,
    steps: Vec<Step>,
    arguments: Arguments,
    requests: Vec<Request>,
    freed: Vec<Mapping>,
    result: Vec<u8>,
    took: Duration,
}

impl Issued {
    pub fn is_wait(&self) -> bool {
        self.entry.call().exit.is_some()
            && self.steps.iter().all(|step| matches!(step.action, Action::Waits(_)))
            && !self.steps.is_empty()
    }

    /// A poll that succeeded in the recording is a wait here.
    pub fn invoke(&mut self) {
        let started = self.entry.call().exit.is_none().then(Instant::now);
        let waits = self.function.traits.polls && self.entry.status() != Some(NOT_READY);
        loop {
            // SAFETY: the builder has made every pointer valid, or as invalid as it was in a call that failed.
            self.result = unsafe { self.callable.call(&self.arguments.bytes) };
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

    /// Everything up to the call itself. `None` if it is not issued.
    pub fn start(&mut self, entry: Entry) -> Option<Issued> {
        let (call, progress) = (entry.call(), self.reporter.progress());
        progress.seq.store(call.seq.0, Relaxed);
        if entry.function().is_some_and(|function| function.traits.registers || function.traits.inert) {
            progress.calls.fetch_add(1, Relaxed);
            return None;
        }
        let steps = self.follower.steps(&entry);
        let issued = self.prepare(&entry, &steps).inspect_err(|error| {
            let name = &self.trace.model[call.function].name;
            self.reporter
                .send_once(name, || Event::Doubt(format!("{name} (call {}) cannot be replayed: {error:#}", call.seq)));
        });
        self.follower.apply(&entry, &steps);
        progress.calls.fetch_add(issued.is_ok().into(), Relaxed);
        progress.stuck_calls.fetch_add((issued.is_ok() && call.exit.is_none()).into(), Relaxed);
        issued.ok().map(|issued| Issued { steps, ..issued })
    }

    fn prepare(&mut self, entry: &Entry, steps: &[Step]) -> Result<Issued> {
        let (call, succeeded) = (entry.call(), entry.status() == Some(0));
        let recorded = &self.trace.model[call.function];
        let unknown = || recorded.no_replay.clone().unwrap_or("it was recorded with another signature".into());
        let (id, function) = entry.id.zip(entry.function()).with_context(unknown)?;
        function.no_replay.iter().try_for_each(|reason| Err(anyhow!("{reason}")))?;
        anyhow::ensure!(call.exit.is_none() || entry.status().is_some(), "an exception ended it");
        let callable = self.runtime.function(id).context("this machine's HIP lacks it")?;

        let requests = if succeeded { self.request_memory(steps) } else { Vec::new() };
        let names_twin = |(_, value): (_, hiptape_formats::api::Value)| {
            matches!(value.role(), Role::Allocation)
                && self.memory.addresses.find(value.word()).is_some_and(|found| found.twin.is_some())
        };
        let for_twin = succeeded
            && (requests.iter().any(Request::wants_twin)
                || Model::builtin().arguments(function, call.args).any(names_twin));
        let overrun = if succeeded { Vec::new() } else { self.overrun(steps) };
        let builder = Builder {
            call,
            succeeded,
            for_twin,
            overrun: &overrun,
            hint: requests.first().map_or(0, |request| request.recorded.start),
            facts: &self.trace.facts,
            addresses: &self.memory.addresses,
            handles: &mut self.handles,
            code: &mut self.code,
            blobs: &mut self.blobs,
            board: &self.reporter.board,
            arguments: Arguments::default(),
        };
        let arguments = builder.build(function)?;
        if let Some(kernel) = call.inputs.any_symbol() {
            let device =
                steps.first().map_or(self.follower.state.streams.current_device(call.thread), |step| self.device(step));
            self.code.connect_managed(kernel, device, &mut self.memory)?;
        }
        self.host_blocks(entry, Moment::Entry);
        let mut freed = Vec::new();
        for step in steps.iter().filter(|_| entry.status() == Some(0)) {
            match step.action {
                Action::Frees { address }
                    if step.runs()
                        && !self.follower.state.allocations.find(address).is_some_and(|found| found.in_graph) =>
                {
                    self.host_bytes.forget(Some(address));
                    freed.extend(self.memory.addresses.remove(address));
                }
                Action::Copies(transfer) => {
                    self.in_graphs
                        .extend([transfer.dst.span(), transfer.src.span()].into_iter().filter(|_| !step.runs()));
                }
                _ => {}
            }
        }
        Ok(Issued {
            entry: entry.clone(),
            function,
            callable,
            steps: Vec::new(),
            arguments,
            requests,
            freed,
            result: Vec::new(),
            took: Duration::ZERO,
        })
    }

    fn device(&self, step: &Step) -> u32 {
        self.follower.state.streams.device_of(step.stream)
    }

    fn live_stream(&self, step: &Step) -> Option<LiveStream> {
        let handle = match step.stream {
            Stream::Null { .. } => 0,
            Stream::PerThread { .. } => STREAM_PER_THREAD,
            Stream::Created { handle } => self.handles.named("hipStream_t", handle)?,
        };
        step.runs().then(|| LiveStream { recorded: step.stream, handle, device: self.device(step) })
    }

    fn request_memory(&mut self, steps: &[Step]) -> Vec<Request> {
        let mut requests = Vec::new();
        for step in steps {
            if let Action::Allocates { kind, address: address @ 1.., size: size @ 1.. } = step.action {
                requests.push(self.memory.request(kind, address..address.saturating_add(size), self.device(step)));
            }
        }
        requests
    }

    /// The pointers from which a copy or a fill ran past the end of an allocation.
    fn overrun(&self, steps: &[Step]) -> Vec<u64> {
        let overruns = |side: &Region| {
            self.memory.addresses.find(side.base).is_some_and(|found| side.span().end > found.recorded.end)
        };
        steps.iter().flat_map(regions).filter(overruns).map(|side| side.base).collect()
    }

    fn host_blocks(&mut self, entry: &Entry, moment: Moment) {
        let call = entry.call();
        let (blocks, time) = match call.exit {
            Some(exit) if moment != Moment::Entry => (exit.outputs, exit.end_ns),
            _ => (call.inputs, call.start_ns),
        };
        let mut setting = Setting {
            seq: call.seq,
            time,
            moment,
            addresses: &self.memory.addresses,
            blobs: &mut self.blobs,
            fences: &self.fences,
        };
        if let Err(error) = self.host_bytes.apply(blocks, &mut setting) {
            self.give_up(&error);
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
        // SAFETY: the call has no arguments.
        let wait = |&device| runtime.aside(device, move || unsafe { runtime.check("hipDeviceSynchronize", &[]) }).err();
        devices.iter().find_map(wait).map_or(0, |refused| refused.status)
    }

    /// Whether the status is the recorded one. Does not return if it settles the verdict.
    fn check_status(&self, issued: &Issued) -> bool {
        let (call, status) = (issued.entry.call(), issued.function.status(&issued.result));
        match self.statuses.judge(call.seq, issued.function, issued.entry.status(), status, || {
            Self::drain(self.runtime, &self.devices)
        }) {
            Judgement::Same => return true,
            Judgement::Excused(event) => {
                event.into_iter().for_each(|event| self.reporter.send_once(&issued.function.name, || event))
            }
            Judgement::Final(events) => self.reporter.stop(events),
        }
        false
    }

    /// The call has returned here. One that did not in the recording has no turn to finish.
    pub fn returned(&mut self, issued: &Issued) {
        if issued.entry.call().exit.is_none() {
            self.check_status(issued);
            self.returned_after.push((issued.entry.call().seq, issued.took));
            self.reporter.progress().stuck_calls.fetch_sub(1, Relaxed);
        }
    }

    pub fn finish(&mut self, mut issued: Issued) {
        self.reporter.progress().seq.store(issued.entry.call().seq.0, Relaxed);
        if !self.check_status(&issued) || issued.entry.status() != Some(0) {
            return;
        }
        self.check_outputs(&issued);
        if let Err(error) = self.follow_up(&mut issued) {
            // The replayer's own calls fail too once a kernel has faulted.
            let fault = error
                .downcast_ref()
                .map(|refused: &crate::runtime::Refused| refused.status)
                .filter(|&status| is_gpu_fault(status));
            match fault.and_then(|status| self.statuses.fault(issued.entry.call().seq, status)) {
                Some(event) => self.reporter.stop([event]),
                None => self.give_up(&error),
            }
        }
        self.host_blocks(&issued.entry, Moment::Exit);
        for span in issued.steps.iter().filter(|step| step.runs()).flat_map(regions).map(|side| side.span()) {
            if span.end - span.start >= DISCARD_SIZE && self.in_graphs.within(span.clone()).next().is_none() {
                self.memory.addresses.discard(&span);
            }
        }
    }

    fn check_outputs(&mut self, issued: &Issued) {
        let (model, function, call) = (Model::builtin(), issued.function, issued.entry.call());
        let mut checker = Checker {
            outputs: call.outputs(),
            handles: &mut self.handles,
            board: &self.reporter.board,
            mismatches: Vec::new(),
        };
        for ((param, recorded), (_, live)) in
            model.arguments(function, call.args).zip(model.arguments(function, &issued.arguments.bytes))
        {
            checker.argument(&|| param.name.clone(), recorded, live);
        }
        if let Some(result) = call.result(function).filter(|_| !function.returns_status) {
            checker.value(&|| "result".into(), model.result(function, result), model.result(function, &issued.result));
        }
        for Mismatch { what, recorded, replayed, variation } in checker.mismatches {
            if variation == Variation::Exact {
                self.reporter.stop([Event::Differs(Difference {
                    seq: call.seq,
                    what,
                    recorded,
                    replayed,
                    ..Difference::default()
                })]);
            }
            let name = &function.name;
            self.reporter.send_once(name, || {
                Event::Note(format!("{name} describes this machine: {what} was {recorded}, and is {replayed}"))
            });
        }
    }

    /// Keeps the replayer's memory and code in step with a call that succeeded.
    fn follow_up(&mut self, issued: &mut Issued) -> Result<()> {
        let call = issued.entry.call();
        let mut results = Vec::new();
        if !issued.requests.is_empty() {
            Model::builtin().for_each_action(
                issued.function,
                &issued.arguments.bytes,
                &OwnMemory,
                &|_| 1,
                &mut |_, action| {
                    results.extend(if let Action::Allocates { address, .. } = action { Some(address) } else { None });
                },
            );
        }
        let mut allocations = issued.requests.drain(..).zip(results);
        for step in &issued.steps {
            let live = |address: u64, size: u64| {
                self.memory.addresses.live(address).map(|start| start..start.saturating_add(size)).unwrap_or_default()
            };
            match step.action {
                Action::Allocates { .. } => {
                    let stream = self.live_stream(step);
                    allocations
                        .next()
                        .map_or(Ok(()), |(request, result)| self.memory.allocated(request, result, stream))?;
                }
                Action::Frees { .. } => {
                    for freed in issued.freed.drain(..) {
                        if let (MemoryKind::Pool, Some(stream)) = (freed.kind, self.live_stream(step)) {
                            self.memory.filler.freed_in_order(freed.recorded.clone(), stream);
                        }
                        self.memory.release(freed);
                    }
                }
                Action::Aliases { alias: alias @ 1.., address } => {
                    if let Some(Mapping { recorded, on_device, .. }) = self.memory.addresses.find(address).cloned() {
                        let start = alias.wrapping_sub(address - recorded.start);
                        self.memory
                            .addresses
                            .move_for_kernels(start..start.saturating_add(recorded.end - recorded.start), on_device);
                    }
                }
                Action::CreatesMemory { handle } => self.memory.filler.created(handle),
                Action::Maps { address, size, handle } => {
                    let range = live(address, size);
                    self.memory.filler.mapped(range, handle);
                }
                Action::GrantsAccess { address, size } => {
                    let (range, device) = (live(address, size), self.device(step));
                    self.memory.filler.granted(range, device);
                }
                Action::EnablesPeer { device } => self.memory.enable_peer(self.device(step), device as u32),
                Action::ResetsDevice => self.memory.reset(self.device(step)),
                Action::LoadsModule { module } => {
                    let ids = call
                        .inputs
                        .iter()
                        .filter_map(|block| if let Content::Code(id) = block.content { Some(id) } else { None });
                    ids.for_each(|id| self.code.loaded(module, id));
                }
                Action::UnloadsModule { module } => self.code.unloaded(module),
                action if action.is_work() && step.runs() && self.needs_fences => {
                    self.live_stream(step).into_iter().for_each(|stream| _ = self.fences.advance(stream));
                    self.host_bytes.queued(call.start_ns, |range| match action {
                        Action::Launches { .. } => call.inputs.iter().any(|block| {
                            matches!(block.content, Content::KernelArgs(args) if args.windows(8).any(|bytes| range.contains(&word(bytes))))
                        }),
                        Action::Copies(transfer) => range.contains(&transfer.src.base),
                        action => matches!(action, Action::LaunchesGraph { .. }),
                    });
                }
                _ => {}
            }
        }
        Ok(())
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
