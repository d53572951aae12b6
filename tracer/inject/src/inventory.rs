//! What a checkpoint must wait for and read, beyond the allocations. It is kept only if checkpoints can be asked for.

use crate::hook::LibraryCopy;
use crate::outbox::Outbox;
use crate::thread::tid;
use hiptape_formats::api::{Action, Function};
use hiptape_formats::ids::ThreadId;
use hiptape_formats::trace::Fact;
use hiptape_state::order::Scope;
use hiptape_state::{State, Step, Stream};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};

pub const UNMAPPED: &str = "physical memory that was not mapped then, and that the program maps again";

#[derive(Clone, Copy)]
pub struct Array {
    pub device: u32,
    pub element_size: u64,
}

#[derive(Clone, Copy)]
pub struct Module {
    pub device: u32,
    /// Its handle is a `hipLibrary_t`.
    pub is_library: bool,
}

#[derive(Default)]
pub struct Inventory {
    /// `None` until a call has changed anything.
    pub hip: Option<&'static LibraryCopy>,
    /// Why this process's memory can never be read.
    pub is_forked: bool,
    pub has_several_hips: bool,
    /// Those that have had work or memory. Touching any other would start it.
    pub devices: BTreeSet<u32>,
    /// The device of each living stream, and its execution context or 0.
    pub streams: BTreeMap<u64, (u32, u64)>,
    /// Per-thread streams with work that no wait has covered, and each one's thread id. Only that thread can name them.
    pub private_streams: FxHashMap<Stream, u32>,
    /// Events of ours that follow such work, each with its device.
    pub markers: Vec<(u32, u64)>,
    pub arrays: BTreeMap<u64, Array>,
    pub modules: BTreeMap<u64, Module>,
    /// The allocations that RCCL has made for itself.
    pub networks: FxHashSet<u64>,
    /// What graphs have allocated as they ran, and nothing has freed.
    pub graph_memory: FxHashSet<u64>,
    /// What the trace has been told that checkpoints lack.
    lacks: BTreeSet<String>,
    /// The handle of the physical memory at each mapping's start.
    mappings: BTreeMap<u64, u64>,
    /// Physical memory that has been mapped and is not now, each with whether a checkpoint has passed it over.
    unmapped: FxHashMap<u64, bool>,
    pub has_remapped: bool,
    has_memory_nodes: bool,
}

/// Whether the step only runs work or waits for it, so that all that it does shows in memory or in an event.
pub fn leaves_nothing_behind(step: &Step) -> bool {
    let adds_detail = matches!(step.action, Action::WritesValue(_) | Action::AddsTo(_) | Action::Expects(_));
    step.runs() && (step.action.is_work() || adds_detail || matches!(step.action, Action::Waits(_)))
}

impl Inventory {
    #[inline]
    pub fn note_work(&mut self, stream: Stream, state: &State) {
        if let Stream::PerThread { .. } = stream {
            self.private_streams.entry(stream).or_insert_with(tid);
        }
        self.devices.insert(state.streams.device_of(stream));
    }

    /// Follows a call that is beginning. What it destroys goes now, since another thread can be given the same handle.
    pub fn enter(&mut self, function: &Function, steps: &[Step], state: &State) {
        for step in steps {
            match (step.action, step.stream) {
                (Action::DestroysStream, Stream::Created { handle }) => _ = self.streams.remove(&handle),
                (Action::Allocates { .. }, _) if !step.runs() => self.has_memory_nodes = true,
                _ if !step.runs() => {}
                (Action::DestroysContext { context }, _) => self.streams.retain(|_, (_, own)| *own != context),
                (Action::FreesArray { array }, _) => _ = self.arrays.remove(&array),
                (Action::UnloadsModule { module }, _) => _ = self.modules.remove(&module),
                (Action::Frees { address }, _) => {
                    _ = (self.networks.remove(&address), self.graph_memory.remove(&address))
                }
                (Action::LaunchesGraph { exec }, _) if self.has_memory_nodes => self.run_memory_nodes(exec, state),
                _ => {}
            }
            if step.runs() && step.action.is_work() {
                self.note_work(step.stream, state);
            }
        }
        // No checkpoint is taken before the wait has returned.
        if !self.private_streams.is_empty() && !function.traits.polls {
            for awaited in state.awaited_by(function, steps, &|_| true) {
                self.has_waited(awaited.scope, state);
            }
        }
    }

    fn has_waited(&mut self, scope: Scope, state: &State) {
        let own = tid();
        self.private_streams.retain(|&stream, tid| *tid != own || !scope.includes(stream, &state.streams));
    }

    fn run_memory_nodes(&mut self, exec: u64, state: &State) {
        let Some(graph) = state.graphs.get(exec) else { return };
        graph.for_each_running(&mut |node| {
            node.work.iter().for_each(|action| match action {
                Action::Allocates { address, .. } => _ = self.graph_memory.insert(*address),
                Action::Frees { address } => _ = self.graph_memory.remove(address),
                _ => {}
            })
        });
    }

    /// Follows a call that has succeeded.
    pub fn leave(
        &mut self,
        (copy, function): (&'static LibraryCopy, &Function),
        (thread, is_networks): (ThreadId, bool),
        steps: &[Step],
        state: &State,
        outbox: &mut Outbox,
    ) {
        self.has_several_hips |= self.hip.replace(copy).is_some_and(|other| !std::ptr::eq(other, copy));
        let device = state.streams.current_device(thread);
        for step in steps {
            match step.action {
                Action::CreatesStream { stream: handle, .. } => {
                    self.streams.insert(handle, (state.streams.device_of(Stream::Created { handle }), 0));
                }
                Action::JoinsContext { stream, context } => {
                    self.streams.entry(stream).and_modify(|(_, own)| *own = context);
                }
                Action::Allocates { address, kind, .. } => {
                    _ = if is_networks { self.networks.insert(address) } else { self.networks.remove(&address) };
                    self.devices.extend((!kind.is_shared()).then(|| state.streams.device_of(step.stream)));
                }
                Action::CreatesArray { array, element_size } => {
                    self.arrays.insert(array, Array { device, element_size });
                    self.devices.insert(device);
                }
                Action::LoadsModule { module } => {
                    self.modules.insert(module, Module { device, is_library: function.param("library").is_some() });
                }
                Action::CreatesMemory { handle } => _ = self.unmapped.remove(&handle),
                Action::Maps { address, handle, .. } => {
                    self.mappings.insert(address, handle);
                    let was_passed_over = self.unmapped.remove(&handle);
                    self.has_remapped |= was_passed_over.is_some();
                    if was_passed_over == Some(true) {
                        self.report_lack(UNMAPPED, outbox);
                    }
                }
                Action::Unmaps { address, size } => {
                    let gone = self.mappings.extract_if(address..address.saturating_add(size), |_, _| true);
                    self.unmapped.extend(gone.map(|(_, handle)| (handle, false)));
                }
                Action::ResetsDevice => self.reset(device, state),
                _ => {}
            }
        }
    }

    pub fn note_checkpoint(&mut self) {
        self.unmapped.values_mut().for_each(|was_passed_over| *was_passed_over = true);
    }

    /// A replay that then differs does not blame the program.
    pub fn report_lack(&mut self, what: &str, outbox: &mut Outbox) {
        if self.lacks.insert(what.into()) {
            outbox.fact(Fact::Caveat { reason: format!("a checkpoint lacks {what}") });
        }
    }

    fn reset(&mut self, device: u32, state: &State) {
        self.streams.retain(|_, (own, _)| *own != device);
        self.private_streams.retain(|&stream, _| state.streams.device_of(stream) != device);
        self.arrays.retain(|_, array| array.device != device);
        self.graph_memory.retain(|&address| state.allocations.find(address).is_some());
    }
}
