//! A call has returned: checks its status and outputs, and keeps the replayer's memory and code in step with it.

use super::Engine;
use super::issued::{Issued, regions};
use crate::calls::collectives::Side;
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::sequence::DISCARD_SIZE;
use crate::worker::gpu::arguments::given;
use crate::worker::gpu::outputs::{Checker, Mismatch, OwnMemory, is_compared};
use crate::worker::gpu::status::Judgement;
use crate::worker::host_bytes::Moment;
use crate::worker::memory::addresses::Mapping;
use anyhow::Result;
use hiptape_formats::api::{Action, Library, Memory as _, Model, Variation};
use hiptape_formats::bytes::{word, words};
use hiptape_formats::trace::Content;
use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;

impl Engine {
    /// Whether the status is the recorded one. Does not return if it settles the verdict.
    fn check_status(&self, issued: &Issued) -> bool {
        let (call, status) = (issued.entry.call(), issued.function.status(&issued.result));
        match self.statuses.judge(call.seq, issued.function, issued.entry.status(), status, || {
            Self::drain(self.runtime, &self.devices)
        }) {
            Judgement::Same => {
                self.reporter.progress().same_statuses.fetch_add(issued.function.returns_status.into(), Relaxed);
                return true;
            }
            Judgement::Excused(events) => {
                events.into_iter().for_each(|event| self.reporter.send_once(&issued.function.name, || event))
            }
            Judgement::Final(events) => self.reporter.stop(events),
        }
        false
    }

    /// The call has returned here. One that did not in the recording has no turn to finish.
    pub fn returned(&mut self, issued: &mut Issued) {
        self.after_destruction(issued);
        self.place_fences(issued);
        self.serve_ports(&issued.entry, &issued.steps, Side::Sent);
        if issued.entry.call().exit.is_none() {
            self.check_status(issued);
            self.returned_after.push((issued.entry.call().seq, issued.took));
            self.reporter.progress().stuck_calls.fetch_sub(1, Relaxed);
        }
    }

    pub fn finish(&mut self, mut issued: Issued) {
        self.reporter.progress().seq.store(issued.entry.call().seq.0, Relaxed);
        match issued.function.library {
            Library::Hip => self.check(&mut issued),
            _ => self.finish_library_call(&mut issued),
        }
    }

    pub fn check(&mut self, issued: &mut Issued) {
        if !self.check_status(issued) {
            issued.requests.drain(..).for_each(|request| self.memory.withdraw(request));
            return;
        }
        self.list_kernels_as_recorded(issued);
        // A call that fails can say why, as hipMemcpyBatchAsync does with an index.
        self.check_outputs(issued);
        if issued.entry.status() != Some(0) {
            return;
        }
        if let Err(error) = self.follow_up(issued) {
            self.fail(&error);
        }
        self.memory.follow_access();
        self.host_blocks(&issued.entry, Moment::Exit);
        for span in issued.steps.iter().filter(|step| step.runs()).flat_map(regions).map(|side| side.span()) {
            if span.end - span.start >= DISCARD_SIZE && self.in_graphs.within(span.clone()).next().is_none() {
                self.memory.addresses.discard(&span);
            }
        }
    }

    /// Releases of HIP list a library's kernels in different orders, so each place gets the kernel of its recorded name.
    fn list_kernels_as_recorded(&self, issued: &mut Issued) -> Option<()> {
        let Action::ListsKernels { module, address, .. } = issued.steps.first()?.action else { return None };
        let live = self.confinement.actions(issued.function, &issued.arguments);
        let Action::ListsKernels { address: places, .. } = *live.first()? else { return None };
        let (outputs, library) = (issued.entry.call().outputs(), self.handles.named("hipLibrary_t", module)?);
        for (index, handle) in (0..).zip(words(outputs.pointee(address)?)) {
            let name = CString::new(self.trace.facts.symbols.get(&outputs.symbol(handle)?)?.name.as_str()).ok()?;
            // SAFETY: the place is in the array that the call was given, and the name is a C string.
            unsafe { self.runtime.call("hipLibraryGetKernel", &[places + 8 * index, library, name.as_ptr() as u64]) };
        }
        Some(())
    }

    fn check_outputs(&mut self, issued: &Issued) {
        let (model, function, call) = (Model::builtin(), issued.function, issued.entry.call());
        let given = given(function, &issued.arguments, |_| true);
        let lists_stand_ins = self.lists_stand_ins(call.seq, &issued.steps);
        let mut checker = Checker {
            outputs: call.outputs(),
            handles: &mut self.handles,
            given: &given,
            sharing: &self.sharing,
            mismatches: Vec::new(),
            descriptors: Vec::new(),
        };
        for ((param, recorded), (_, live)) in
            model.arguments(function, call.args).zip(model.arguments(function, &issued.arguments.bytes))
        {
            let known = checker.mismatches.len();
            checker.argument(&|| param.name.clone(), recorded, live);
            let is_same = checker.mismatches.len() == known && is_compared(recorded, call.outputs());
            self.reporter.progress().same_outputs.fetch_add(is_same.into(), Relaxed);
        }
        if let Some(result) = call.result(function).filter(|_| !function.returns_status) {
            checker.value(&|| "result".into(), model.result(function, result), model.result(function, &issued.result));
        }
        let descriptors: Vec<_> = checker.descriptors.into_iter().map(|(file, live)| (file.to_vec(), live)).collect();
        // What a call of a checkpoint was told may have come of calls that are left out.
        let (mismatches, is_of_the_run) = (checker.mismatches, !self.trace.facts.is_in_checkpoint(&call));
        for (file, live) in descriptors {
            self.sharing.export_descriptor(&file, live).unwrap_or_else(|error| self.give_up(&error));
            for handle in model.arguments(function, call.args).map(|(_, value)| value.word()) {
                self.memory.filler.exported(handle);
                self.host_bytes.feeds.exported(handle);
            }
        }
        for Mismatch { what, recorded, replayed, variation } in mismatches.into_iter().filter(|_| is_of_the_run) {
            if variation == Variation::Exact && !lists_stand_ins {
                let difference = Difference::new(call.seq, &what, recorded, replayed);
                let excuse = self.statuses.other_release(call.seq, function);
                self.reporter.stop(excuse.into_iter().chain([Event::Differs(difference)]));
            }
            let name = &function.name;
            let cause = if lists_stand_ins { "lists a graph without RCCL's nodes" } else { "describes this machine" };
            self.reporter
                .send_once(name, || Event::Note(format!("{name} {cause}: {what} was {recorded}, and is {replayed}")));
        }
    }

    /// Keeps the replayer's memory and code in step with a call that succeeded.
    fn follow_up(&mut self, issued: &mut Issued) -> Result<()> {
        let call = issued.entry.call();
        let mut results = Vec::new();
        if !issued.requests.is_empty()
            || issued.steps.iter().any(|step| matches!(step.action, Action::CreatesArray { .. }))
        {
            let actions = self.confinement.actions(issued.function, &issued.arguments);
            self.confinement.observe(&actions);
            for action in actions {
                results.extend(if let Action::Allocates { address, size, .. } = action {
                    Some((address, size))
                } else {
                    None
                });
            }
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
                    self.memory.end_free(call.seq, self.live_stream(step), self.host_runs.is_any_due())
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
                    let range = live(address, size);
                    self.memory.filler.granted(range);
                }
                Action::Unmaps { address, size } => {
                    let range = live(address, size);
                    self.memory.filler.unmapped(range);
                }
                Action::LoadsModule { module } => {
                    let ids = call
                        .inputs
                        .iter()
                        .filter_map(|block| if let Content::Code(id) = block.content { Some(id) } else { None });
                    ids.for_each(|id| self.code.loaded(module, id));
                }
                Action::NamesTexture { module, address } => {
                    let place = issued.function.word("texRef", &issued.arguments.bytes);
                    let live = place.and_then(|place| OwnMemory.read(place, 8)).map(word).filter(|&live| live != 0);
                    live.into_iter().for_each(|live| self.code.found_texture(module, address, live));
                }
                Action::UnloadsModule { module } => self.code.unloaded(module),
                _ => {}
            }
        }
        Ok(())
    }
}
