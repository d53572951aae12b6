//! Makes a call ready to be issued.

use super::Engine;
use super::issued::{Issued, regions};
use crate::calls::collectives::Side;
use crate::calls::schedule::Entry;
use crate::protocol::event::Event;
use crate::worker::gpu::arguments::{Arguments, Builder, Extents};
use crate::worker::gpu::fences::Fences;
use crate::worker::gpu::memory::Request;
use crate::worker::host_bytes::Moment;
use crate::worker::host_work::HostWork;
use crate::worker::memory::kind::is_special;
use anyhow::{Context, Result, anyhow};
use hiptape_formats::api::{Action, Function, Library, Model, Region, Role};
use hiptape_formats::trace::Call;
use hiptape_state::Step;
use std::sync::atomic::Ordering::Relaxed;

impl Engine {
    /// Everything up to the call itself. `None` if it is not issued.
    pub fn start(&mut self, entry: Entry) -> Option<Issued> {
        let (call, progress) = (entry.call(), self.reporter.progress());
        progress.seq.store(entry.replayed_as().0, Relaxed);
        if entry.within.is_some() {
            self.follow_nested(&entry);
            return None;
        }
        if self.trace.model[call.function].library.is_networked() {
            self.stand_in_for_network(&entry);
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
            if issued.entry.status() == Some(0) {
                issued.fences = self.fences_after(&steps);
            }
            self.serve_ports(&entry, &steps, Side::Received);
            issued.steps = steps;
        }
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

        if let Some(adapter) = self.libraries.adapter(function.library) {
            adapter.supply(function, call, &mut self.handles, self.runtime);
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
        if !has_failed {
            self.note_overtaking(steps);
            let Self { trace, follower, signatures, host_bytes: bytes, host_runs: runs, .. } = self;
            HostWork { trace, follower, signatures, bytes, runs, follows_writers: self.needs_fences }
                .follow(entry, steps);
        }
        for step in steps.iter().filter(|_| !has_failed) {
            match step.action {
                Action::Frees { address }
                    if step.runs()
                        && !self.follower.state.allocations.find(address).is_some_and(|found| found.in_graph) =>
                {
                    // HIP may free an allocation by any address in it.
                    let start = self.memory.addresses.find(address).map_or(address, |found| found.recorded.start);
                    self.memory.begin_free(call.seq, start);
                }
                Action::Allocates { address, size, .. } => {
                    self.libraries.nested.reclaim(address..address.saturating_add(size));
                }
                Action::ResetsDevice if succeeded => {
                    self.memory.reset(self.device(step));
                    self.fences = Fences::new(self.runtime);
                    self.compare_sent(true);
                    self.collectives.parcels = Default::default();
                }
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

    /// Whether making room for a call's allocations may wait for all of a GPU's work.
    pub fn may_wait_for_room(&self, entry: &Entry) -> bool {
        let waits = |step: &Step| match (step.action, entry.function()) {
            (Action::Allocates { kind, address, size }, Some(function)) => {
                let (is_special, range) =
                    (is_special(kind, function, entry.call().args), address..address.saturating_add(size));
                self.memory.may_wait_for(kind, is_special, &range, self.device(step))
            }
            _ => false,
        };
        self.follower.steps(entry).iter().any(waits)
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
}
