//! What one process's HIP runtime holds, as its calls tell it: allocations, tensors, streams, graphs, current devices.

use crate::allocations::{Allocation, Allocations};
use crate::graphs::Graphs;
use crate::step::{Destination, Step, Stream};
use crate::streams::{STREAM_LEGACY, Streams};
use crate::tensors::{self, Tensors};
use hiptape_formats::api::{Action, Function, Memory, MemoryKind, Model, NewTensor, Wait};
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_formats::trace::Call;
use rustc_hash::{FxHashMap, FxHashSet};

/// Each thread has at most one, unless the trace is damaged.
const MAX_UNDERWAY: usize = 256;

#[derive(Clone, Copy, Debug)]
struct Array {
    element_size: u64,
    device: u32,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub allocations: Allocations,
    /// Only [`Self::follow`] learns of them.
    pub tensors: Tensors,
    pub streams: Streams,
    pub graphs: Graphs,
    arrays: FxHashMap<u64, Array>,
    /// The handles of physical memory that is the host's.
    host_memory: FxHashSet<u64>,
    /// The allocations whose calls may not have returned yet, each with the time at which it does.
    unreturned: Vec<(u64, u64)>,
    /// The same for all allocations, and not only those whose address had an owner.
    underway: Vec<(Allocation, u64)>,
}

impl State {
    /// What a call does in this state. With only its inputs in `memory`, what it creates is still 0.
    pub fn steps(
        &self,
        thread: ThreadId,
        model: &Model,
        function: &Function,
        args: &[u8],
        memory: &dyn Memory,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        if !function.acts {
            return steps;
        }
        let (mut node, mut context) = (None, None);
        let element_size = |array| self.arrays.get(&array).map_or(1, |array| array.element_size);
        model.for_each_action(function, args, memory, &element_size, &mut |stream, action| {
            match action {
                Action::Node(target) => node = Some(target),
                // The launches that can record an event take null for none.
                Action::RecordsEvent { event: 0 } => return,
                Action::OnContext { context: handle } => return context = Some(handle),
                Action::WaitsForLaunches => {
                    let launches = steps.iter().filter(|step: &&Step| matches!(step.action, Action::Launches { .. }));
                    let waits: Vec<_> =
                        launches.map(|&step| Step { action: Action::Waits(Wait::Stream), ..step }).collect();
                    return steps.extend(waits);
                }
                _ if let Some(context) = context => {
                    let spread = self.streams.spread_over(context, action).into_iter();
                    return steps.extend(spread.map(|(stream, action)| self.step(thread, function, stream, action)));
                }
                _ => {}
            }
            steps.push(self.step(thread, function, stream, action));
        });
        if let Some(target) = node {
            steps.iter_mut().for_each(|step| step.destination = Destination::Node(target));
        }
        self.narrow_wait_of_free(&mut steps);
        steps
    }

    /// Each living array, with the size of its elements and its device.
    pub fn arrays(&self) -> impl Iterator<Item = (u64, u64, u32)> + use<> {
        let mut all: Vec<_> = self.arrays.iter().map(|(&handle, it)| (handle, it.element_size, it.device)).collect();
        all.sort_unstable();
        all.into_iter()
    }

    /// Whether a handle of physical memory stands for the host's.
    pub fn is_host_memory(&self, handle: u64) -> bool {
        self.host_memory.contains(&handle)
    }

    /// Sets one action of a call that makes no graph node. `stream` is the handle as the call was given it.
    #[inline]
    pub fn step(&self, thread: ThreadId, function: &Function, stream: u64, action: Action) -> Step {
        let names_legacy = stream == STREAM_LEGACY;
        let configured = function.traits.as_configured.then(|| self.streams.configured(thread)).flatten();
        let stream = configured.unwrap_or_else(|| self.streams.resolve(thread, stream, function.per_thread));
        // A call with no stream, such as hipMalloc, is no part of a capture on the default stream.
        let capture = self.streams.capture_of(stream).filter(|_| function.stream.is_some() || action.is_work());
        Step { action, stream, destination: capture.map_or(Destination::Stream, Destination::Capture), names_legacy }
    }

    /// Freeing waits for the device that owns the memory, and for none if a pool owns it or the pointer is null.
    fn narrow_wait_of_free(&self, steps: &mut Vec<Step>) {
        let [wait @ Step { action: Action::Waits(Wait::Device), .. }, free] = steps.as_mut_slice() else { return };
        let owner = match free.action {
            Action::Frees { address } => {
                self.allocations.find(address).filter(|freed| freed.kind != MemoryKind::Pool).map(|freed| freed.device)
            }
            Action::FreesArray { array } => self.arrays.get(&array).map(|array| array.device),
            _ => return,
        };
        match owner {
            Some(device) => wait.stream = Stream::Null { device },
            None => _ = steps.remove(0),
        }
    }

    /// What a recorded call does. A trace holds its outputs too, so that is known in full from its start.
    pub fn steps_of(&self, model: &Model, function: &Function, call: &Call) -> Vec<Step> {
        self.steps(call.thread, model, function, call.args, &call.memory())
    }

    /// Follows a recorded call, as if it had returned `status`.
    pub fn follow(&mut self, call: &Call, steps: &[Step], status: u64) {
        self.unreturned.retain(|&(_, end_ns)| call.start_ns < end_ns);
        self.underway.retain(|&(_, end_ns)| call.start_ns < end_ns);
        let overtaken = steps.iter().find_map(|step| self.overtaken_by_owner_of(step));
        // No caller has that address yet, so this frees its last owner, and the other call then got the address.
        let frees_earlier = |step: &Step| matches!(step.action, Action::Frees { address } if self.unreturned.iter().any(|(new, _)| *new == address));
        if steps.is_empty() || overtaken.is_none() && steps.iter().any(frees_earlier) {
            return;
        }
        // The last call of a checkpoint is such a wait.
        if steps.iter().any(|step| {
            matches!(step.action, Action::Allocates { .. } | Action::AllocatesTensor(_) | Action::Waits(Wait::Device))
        }) {
            self.resume_counts(call);
        }
        for step in steps {
            if let (&Action::Allocates { address, .. }, Some(exit)) = (&step.action, call.exit)
                && self.allocations.find(address).is_some()
            {
                self.unreturned.push((address, exit.end_ns));
            }
        }
        steps.iter().filter(|_| status == 0).for_each(|step| self.follow_tensors(step.action, call));
        self.apply(call.thread, call.seq, steps, &call.memory(), status);
        overtaken.into_iter().for_each(|allocation| self.allocations.put_back(allocation));
        for step in steps.iter().filter(|_| status == 0) {
            self.underway.truncate(MAX_UNDERWAY);
            if let (Action::Allocates { address, .. }, Some(exit)) = (step.action, call.exit) {
                self.underway.extend(self.allocations.find(address).map(|new| (*new, exit.end_ns)));
            }
        }
    }

    /// While a slow call allocates, another thread can be given the same bytes and free them again. Calls count from their
    /// entries, so that seems to end the slow call's allocation, which in truth begins only now.
    fn overtaken_by_owner_of(&self, step: &Step) -> Option<Allocation> {
        let Action::Frees { address } = step.action else { return None };
        let underway = || self.underway.iter().map(|(allocation, _)| *allocation);
        let freed = self.allocations.find(address).filter(|freed| step.runs() && underway().all(|it| it != **freed))?;
        let has_only_that = |slow: &Allocation| self.allocations.overlapping(slow.range()).eq([freed]);
        underway().find(|slow| slow.kind == freed.kind && slow.number < freed.number && has_only_that(slow))
    }

    /// Names go on from where the calls that a checkpoint leaves out had got to.
    pub(super) fn resume_counts(&mut self, call: &Call) {
        for (kind, count) in call.inputs.counts() {
            match kind == tensors::PREFIX.as_bytes() {
                true => self.tensors.count = count,
                false => self.allocations.resume_count(kind, count),
            }
        }
    }

    /// Tensors end with the memory that they lie in.
    fn follow_tensors(&mut self, action: Action, call: &Call) {
        let Self { tensors, allocations, .. } = self;
        match action {
            Action::AllocatesTensor(new) => {
                let address = allocations.unalias(new.address);
                if let Some(room) = allocations.find(address) {
                    tensors.add(NewTensor { address, ..new }, room.range(), call);
                }
            }
            _ if tensors.is_empty() => {}
            Action::FreesTensor { address } | Action::ReleasesTensor { address } => {
                tensors.free(allocations.unalias(address))
            }
            Action::Frees { address } => {
                let freed = allocations.find(address).filter(|found| found.address == address);
                freed.into_iter().for_each(|freed| tensors.end_within(freed.range()))
            }
            Action::Allocates { address, size, .. } | Action::Unmaps { address, size } => {
                tensors.end_within(address..address.saturating_add(size))
            }
            Action::ResetsDevice => {
                let device = self.streams.current_device(call.thread);
                tensors.retain(|it| allocations.find(it.address).is_some_and(|room| room.outlives_reset_of(device)))
            }
            _ => {}
        }
    }

    /// Follows a call that has returned `status`. Only calls that no other HIP call encloses belong here.
    pub fn apply(&mut self, thread: ThreadId, seq: Seq, steps: &[Step], memory: &dyn Memory, status: u64) {
        self.graphs.apply(seq, steps, memory, status, &self.streams);
        for step in steps {
            self.streams.apply(thread, step, status);
            match step.action {
                _ if status != 0 => {}
                Action::Allocates { kind, address, size } => {
                    let (device, in_graph) = (self.streams.device_of(step.stream), !step.runs());
                    self.allocations.add(Allocation { kind, number: 0, address, size, device, in_graph }, Some(seq));
                }
                // A graph's own memory comes back at each launch.
                Action::Frees { address } if self.allocations.find(address).is_some_and(|found| found.in_graph) => {}
                Action::Frees { address } => self.allocations.free(address),
                Action::Aliases { alias, address } => self.allocations.alias(alias, address),
                Action::ResetsDevice => self.allocations.remove_device(self.streams.current_device(thread)),
                Action::CreatesArray { array, element_size } => {
                    self.arrays.insert(array, Array { element_size, device: self.streams.current_device(thread) });
                }
                Action::FreesArray { array } => _ = self.arrays.remove(&array),
                Action::CreatesMemory { handle } => _ = self.host_memory.remove(&handle),
                Action::CreatesOnHost { handle } => _ = self.host_memory.insert(handle),
                Action::Maps { address, size, handle } => {
                    self.allocations.map(address..address.saturating_add(size), self.is_host_memory(handle))
                }
                Action::GrantsAccess { address, size } => self.allocations.grant(address..address.saturating_add(size)),
                Action::Unmaps { address, size } => self.allocations.unmap(address..address.saturating_add(size)),
                _ => {}
            }
        }
    }
}
