//! Records one call: its entry before the real function runs, so that a call that never returns is there too.

use crate::arguments::{Capture, Found};
use crate::collectives::staging::{self, Staging};
use crate::collectives::{self, secret, slots::slots};
use crate::device::tagging::Tagging;
use crate::device::timed_call::TimedCall;
use crate::hook::Hook;
use crate::host::{InFlight, NETWORKS};
use crate::inventory::leaves_nothing_behind;
use crate::live::Live;
use crate::outbox::Outbox;
use crate::process::{Shared, shared};
use crate::thread::{Scratch, Thread, with_thread};
use crate::{frames, host_functions, library, machine, window};
use hiptape_channel::Notice;
use hiptape_formats::api::abi::Registers;
use hiptape_formats::api::{Action, Library, MemoryKind, Model, Role};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Content;
use hiptape_state::{Allocation, Maker, Step};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::MutexGuard;

pub struct OpenCall {
    hook: &'static Hook,
    /// Where its return address lies.
    return_place: u64,
    scratch: Scratch,
    found: Found,
    /// The caller's own, which stay mapped while it waits for the call.
    constants: Range<u64>,
    maker: Maker,
    /// A HIP call that no other encloses. Only these change what we know of the runtime.
    is_outer_hip: bool,
    /// RCCL has made it. A replay will not, so its code and buffers are not stored.
    is_networks: bool,
    acting: Option<Acting>,
    pub staging: Option<Staging>,
    tagging: Option<Tagging>,
    pub timed: Option<TimedCall>,
    is_open: bool,
}

/// What the exit of a call with effects needs from its entry.
struct Acting {
    steps: Vec<Step>,
    in_flight: Option<InFlight>,
    freed: Option<Allocation>,
    /// Copies of the program's structs that HIP was given in their place.
    _substitutes: Vec<Vec<u64>>,
}

impl OpenCall {
    pub fn enter(
        hook: &'static Hook,
        registers: &mut Registers,
        stack: &mut [u64],
        return_address: u64,
    ) -> Option<Self> {
        with_thread(|thread| {
            let caller = thread.callers.find(return_address, &mut thread.outbox.sender);
            let constants = thread.callers.constants(return_address);
            let (function, live) = (hook.function, thread.live().knowing(&constants));
            let is_networks = thread.is_in_network(return_address);
            // RCCL makes some collectives of others, with two calls for each rank.
            if is_networks && function.library.is_networked() {
                return None;
            }
            let mut call = Self {
                hook,
                return_place: stack.as_ptr() as u64 - 8,
                scratch: thread.spare.pop().unwrap_or_default(),
                found: Found::default(),
                constants,
                maker: thread.maker,
                is_outer_hip: function.library == Library::Hip && thread.maker != Maker::Hip,
                is_networks,
                acting: None,
                staging: None,
                tagging: None,
                timed: None,
                is_open: false,
            };
            let Scratch { args, buffer } = &mut call.scratch;
            args.clear();
            hook.convention.read_args(registers, stack, args);
            machine::before_call(hook, &mut thread.outbox);
            thread.outbox.blocks.clear();
            if function.library.is_networked() {
                (call.found.described, call.staging) =
                    thread.collectives.before_call((hook, args), thread.id, &live, &mut thread.outbox);
                thread.outbox.blocks.extend(call.found.described.blocks());
                secret::conceal_arguments(function, args);
            } else if is_networks && function.library == Library::Hip {
                staging::note_hip(hook.copy);
            } else if function.library.works_through_hip() {
                call.found.described = library::before_call(hook, args, &live);
                thread.outbox.blocks.extend(call.found.described.blocks());
                library::wrap_allocator(function, args)
                    .inspect(|args| hook.convention.write_args(args, registers, stack));
            }
            let mut capture = Capture { hook, live: &live, outbox: &mut thread.outbox, found: &mut call.found, buffer };
            let is_wanted = |role: &Role| match role {
                Role::KernelParams { .. } | Role::KernelExtra { .. } | Role::Code | Role::CodeFile => !is_networks,
                _ => !matches!(role, Role::Ignored),
            };
            let inputs = Model::builtin().references(function, args, is_wanted);
            let light = capture.outbox.light;
            inputs
                .filter(|(param, _)| machine::is_input_kept(function, param, light, return_address))
                .for_each(|(_, value)| capture.input(value));
            if hook.id.is_none() {
                thread
                    .outbox
                    .sender
                    .notice(&Notice::Undeclared { name: function.name.clone(), library: function.library });
            }
            if hook.has_line && !is_networks && (call.is_outer_hip || function.library != Library::Hip) {
                thread.outbox.stack = thread.stack_of(call.return_place);
            }
            // Sending under the lock puts changes to host memory in the trace in the order in which they were seen.
            let mut lock = (call.is_outer_hip && function.acts).then(shared);
            call.acting = lock.as_mut().map(|shared| call.begin_acting(shared, thread, registers, stack, &live));
            thread.outbox.enter(hook.id, caller, &call.scratch.args);
            if let (Some(shared), Some(acting)) = (&mut lock, &call.acting) {
                call.timed = hook.copy.activity.and_then(|_| TimedCall::new(function, &acting.steps, shared));
                call.tagging = Tagging::begin(hook.copy, &acting.steps, shared, &live, thread);
            }
            thread.nest(function);
            call.is_open = true;
            Some(call)
        })?
    }

    /// The real function has returned. This calls HIP, so it runs outside the shield.
    pub fn finish_staging(&mut self, registers: &Registers) {
        let Some(staging) = self.staging.take() else { return };
        let (function, status) = (self.hook.function, u64::from(registers.results[0] as u32));
        let due = with_thread(|thread| {
            let live = thread.live();
            thread.collectives.confirm(function, &self.scratch.args, status, staging, &live)
        });
        due.iter().flatten().for_each(|transfer| transfer.queue());
    }

    fn begin_acting(
        &self,
        shared: &mut Shared,
        thread: &mut Thread,
        registers: &mut Registers,
        stack: &mut [u64],
        live: &Live,
    ) -> Acting {
        let unused_stack = thread.stack_below(self.return_place);
        let (function, args, outbox) = (self.hook.function, &self.scratch.args, &mut thread.outbox);
        let mut steps = shared.state.steps(thread.id, Model::builtin(), function, args, live);
        let mut substitutes = Vec::new();
        if self.is_networks {
            // Its host functions are left as they are, so no run of one is seen.
            let calls = steps.iter_mut().filter(|step| matches!(step.action, Action::CallsHost { .. }));
            calls.for_each(|step| step.action = Action::Queues);
        } else if let Some(substituted) = host_functions::substitute(
            &mut shared.host_functions,
            function,
            args,
            &mut steps,
            live,
            outbox,
            &mut substitutes,
        ) {
            self.hook.convention.write_args(&substituted, registers, stack);
        }
        shared.frames.report_gone(&steps, unused_stack, &shared.state, live, outbox);
        let kernel = self.found.symbol.as_deref();
        if window::steered().is_some() {
            shared.inventory.enter(function, &steps, &shared.state);
        }
        let is_followed = !window::is_outside() || !steps.iter().all(leaves_nothing_behind);
        let in_flight = (!outbox.light && is_followed && !only_selects(&steps))
            .then(|| shared.host.enter(&shared.state, (function, &self.for_host(&steps)), kernel, live, outbox));
        // Another thread can be given the same address before this call returns.
        let mut freed = None;
        if let Some(step @ &Step { action: Action::Frees { address }, .. }) = steps.last().filter(|step| step.runs()) {
            freed = shared.state.allocations.find(address).copied();
            shared.state.apply(thread.id, Seq::default(), &[*step], live, 0);
            steps.pop();
        }
        Acting { steps, in_flight, freed, _substitutes: substitutes }
    }

    /// The steps as they bear on the program's host memory.
    fn for_host<'a>(&self, steps: &'a [Step]) -> Cow<'a, [Step]> {
        if self.is_networks { collectives::outline(steps).into() } else { steps.into() }
    }

    pub fn leave(mut self, registers: &Registers) {
        with_thread(|thread| {
            let mut time = thread.outbox.clock.ticks();
            let (model, function, live) =
                (Model::builtin(), self.hook.function, thread.live().knowing(&self.constants));
            let mut result = std::mem::take(&mut self.scratch.buffer);
            result.clear();
            // SAFETY: the function has just returned to us.
            unsafe { self.hook.convention.read_result(registers, &mut result) };
            let status = function.status(&result);
            self.tagging.take().into_iter().for_each(|tagging| tagging.end(&mut thread.outbox));
            if status == 0 && (self.is_outer_hip || function.library != Library::Hip) {
                machine::after_success(self.hook, &mut thread.outbox);
            } else if self.is_outer_hip || function.library != Library::Hip {
                thread.send_stack_if_failed(function, status, self.return_place);
            }
            let mut capture = Capture {
                hook: self.hook,
                live: &live,
                outbox: &mut thread.outbox,
                found: &mut self.found,
                buffer: &mut Vec::new(),
            };
            for (_, value) in model.references(function, &self.scratch.args, |role| matches!(role, Role::Points { .. }))
            {
                if status == 0 {
                    host_functions::restore(value, &live);
                }
                capture.output(value, status == 0);
            }
            if matches!(function.result.meaning.role, Role::Text) {
                capture.text(model.result(function, &result).word());
            }
            if function.library.is_networked() {
                let status = if function.returns_status { word(&result) } else { 0 };
                thread.collectives.after_call(self.hook, status, &live, &mut thread.outbox.blocks);
            } else if status == 0 && function.library.works_through_hip() {
                let informed = library::Informed { live: &live, found: &self.found.described };
                library::after_success(self.hook, &self.scratch.args, &informed, &mut thread.outbox.blocks);
            }
            machine::compiler_log(self.hook, &self.scratch.args, &mut thread.outbox);
            if function.traits.registers {
                shared().symbols.register(
                    function,
                    &self.scratch.args,
                    &result,
                    (&self.constants, self.is_networks),
                    &live,
                );
            }
            let arguments_end = thread.outbox.blocks.blocks().0.len();
            let _lock = self.acting.take().map(|acting| self.end_acting(acting, thread, status, &live));
            if thread.outbox.blocks.blocks().0.len() > arguments_end {
                time = thread.outbox.clock.ticks();
            }
            self.close(thread, time, &result);
            thread.spare.push(Scratch { args: std::mem::take(&mut self.scratch.args), buffer: result });
        });
    }

    fn close(&mut self, thread: &mut Thread, time: u64, result: &[u8]) {
        self.is_open = false;
        thread.maker = self.maker;
        thread.outbox.leave(time, result);
    }

    /// Updates what we know of the runtime, now that the call's outputs are there.
    fn end_acting(&self, acting: Acting, thread: &mut Thread, status: u64, live: &Live) -> MutexGuard<'static, Shared> {
        let Acting { mut steps, in_flight, freed, .. } = acting;
        // Work and waits were known in full at entry, and work keeps the ids of its host functions.
        let is_known = |step: &Step| step.action.is_work() || matches!(step.action, Action::Waits(_));
        if !steps.iter().all(is_known) && !only_selects(&steps) {
            live.found_size.set(self.found.size);
            let work = steps.into_iter().filter(|step| step.action.is_work());
            steps = shared().state.steps(thread.id, Model::builtin(), self.hook.function, &self.scratch.args, live);
            steps
                .iter_mut()
                .filter(|step| step.action.is_work())
                .zip(work)
                .for_each(|(step, old)| step.action = old.action);
        }
        if status == 0 {
            self.measure_imports(&mut steps, &mut thread.outbox);
            self.name_listed_kernels(&steps, live, &mut thread.outbox);
        }
        let sides = frames::sides_of_nodes(&steps, thread.stack_from(self.return_place));
        let mut lock = shared();
        let Shared { state, symbols, host, frames, inventory, .. } = &mut *lock;
        frames.remember(sides);
        let seq = in_flight.as_ref().map(InFlight::seq).unwrap_or_default();
        let seq = if self.is_networks { Seq(seq.0 | NETWORKS) } else { seq };
        if let Some(in_flight) = in_flight {
            host.leave(in_flight, state, &self.for_host(&steps), status == 0, live, &mut thread.outbox);
        }
        state.apply(thread.id, seq, &steps, live, status);
        if status == 0 && window::steered().is_some() {
            let (callee, caller) = ((self.hook.copy, self.hook.function), (thread.id, self.is_networks));
            inventory.leave(callee, caller, &steps, state, &mut thread.outbox);
        }
        if let Some(Allocation { kind, address, size, device, in_graph, .. }) = freed.filter(|_| status != 0) {
            state.allocations.insert(kind, address, size, device, in_graph);
        }
        for step in steps.iter().filter(|_| status == 0) {
            match (step.action, &self.found) {
                (Action::LoadsModule { module }, Found { code: Some(code), .. }) => {
                    symbols.load_module(module, code.clone())
                }
                (Action::ResetsDevice, _) => slots().forget(state.streams.current_device(thread.id)),
                (Action::UnloadsModule { module }, _) => symbols.unload_module(module),
                (Action::NamesKernel { handle }, Found { symbol: Some(symbol), .. }) => {
                    symbols.name_kernel(handle, symbol.clone())
                }
                _ => {}
            }
        }
        lock
    }

    /// No argument says which kernel each of these handles is.
    fn name_listed_kernels(&self, steps: &[Step], live: &Live, outbox: &mut Outbox) {
        let [Step { action: Action::ListsKernels { module, address, capacity }, .. }] = *steps else { return };
        let count = machine::kernel_count(self.hook.copy, module).min(capacity);
        for handle in (0..count).filter_map(|index| live.word(address + 8 * index)) {
            let Some(name) = machine::kernel_name(self.hook.copy, handle) else { continue };
            let symbols = &mut shared().symbols;
            if let Some(symbol) = symbols.find_in_module(module, &name, outbox) {
                outbox.blocks.push(handle, Content::Symbol(symbol.id));
                symbols.name_kernel(handle, symbol);
            }
        }
    }

    /// No argument gives the size of another process's memory.
    fn measure_imports(&self, steps: &mut [Step], outbox: &mut Outbox) {
        for step in steps {
            if let Action::Allocates { kind: MemoryKind::Imported, address, size: size @ 0 } = &mut step.action {
                *size = machine::size_at(self.hook.copy, *address).unwrap_or(1);
                outbox.blocks.push(*address, Content::FoundSize(*size));
            }
        }
    }
}

/// Whether a call only chooses the thread's device, as a framework does before nearly every other call.
fn only_selects(steps: &[Step]) -> bool {
    matches!(steps, [Step { action: Action::SetsDevice { .. } | Action::SetsContext { .. }, .. }])
}

/// An exception is passing through, or the thread is being cancelled.
impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.is_open {
            with_thread(|thread| {
                thread.outbox.blocks.clear();
                self.close(thread, thread.outbox.clock.ticks(), &[]);
            });
        }
    }
}
