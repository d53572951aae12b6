//! What one process's handles and addresses stand for, as its calls go by.

use super::by_node::ByNode;
use super::collectives::{Collectives, Exchanges};
use super::predecessors::{Names, Predecessor, Predecessors};
use super::work::{StreamId, Subject, Work};
use crate::operations::Operations;
use crate::ranges::OpenRanges;
use hiptape_formats::api::{Action, MemoryKind, Model, Region};
use hiptape_formats::checkpoint::Checkpoint;
use hiptape_formats::ids::{HandleTypeId, Seq, StackId, SymbolId};
use hiptape_formats::trace::{Call, Content, DeviceSpan};
use hiptape_state::handles::Handles;
use hiptape_state::{Allocation, State, Step, Stream, order};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Freed allocations keep their names, to show a later use, until there are this many.
const MAX_FREED: usize = 64;

/// An allocation, with the call that made it.
#[derive(Clone, Copy, Debug)]
pub struct Made {
    pub allocation: Allocation,
    pub by: Seq,
    pub at_ns: u64,
}

#[derive(Clone, Copy, Debug)]
struct Freed {
    made: Made,
    at_ns: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub state: State,
    pub handles: Handles,
    pub collectives: Collectives,
    pub operations: Operations,
    pub ranges: OpenRanges,
    pub(super) predecessors: Predecessors,
    /// The kernel behind each host stub and function handle.
    pub kernels: FxHashMap<u64, SymbolId>,
    /// The call that made each live allocation, by its address, and when it began.
    allocated_by: FxHashMap<u64, (Seq, u64)>,
    node_stacks: ByNode<StackId>,
    freed: VecDeque<Freed>,
    /// Allocations that another thread is about to free, whose address a running call will hand out again.
    displaced: Vec<Freed>,
    stream_type: Option<HandleTypeId>,
}

/// A change to the allocations that are alive.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    Allocated(Allocation),
    Freed(Allocation),
}

impl Process {
    pub(super) fn new(model: &Model) -> Self {
        Self { stream_type: model.handle_type("hipStream_t"), ..Self::default() }
    }

    /// The allocation that an address lay in at some time, and whether it had been freed by then.
    pub fn allocation(&self, address: u64, at_ns: u64) -> Option<(Made, bool)> {
        let holds = |freed: &&Freed| freed.made.allocation.range().contains(&address);
        let displaced = self.displaced.iter().filter(|old| at_ns < old.at_ns).find(holds).map(|old| old.made);
        let alive = displaced.or_else(|| self.state.allocations.find(address).map(|found| self.made(*found)));
        let freed = || self.freed.iter().find(holds).map(|freed| (freed.made, freed.at_ns < at_ns));
        alive.map(|alive| (alive, false)).or_else(freed)
    }

    pub fn made(&self, allocation: Allocation) -> Made {
        let (by, at_ns) = self.allocated_by.get(&allocation.address).copied().unwrap_or_default();
        Made { allocation, by, at_ns }
    }

    /// The number in the name of a handle of the type so named.
    pub fn number(&self, model: &Model, type_name: &str, value: u64) -> Option<u32> {
        self.handles.get(model.handle_type(type_name)?, value, u64::MAX).map(|handle| handle.number)
    }

    #[inline]
    pub fn stream_id(&self, model: &Model, stream: Stream) -> StreamId {
        let device = self.state.streams.device_of(stream);
        match stream {
            Stream::Null { .. } => StreamId::Null { device },
            Stream::PerThread { thread, .. } => StreamId::PerThread { device, thread },
            Stream::Created { handle } => {
                let ty = self.stream_type.or_else(|| model.handle_type("hipStream_t"));
                let known = ty.and_then(|ty| self.handles.get(ty, handle, u64::MAX));
                StreamId::Created { device, number: known.map_or(0, |handle| handle.number) }
            }
        }
    }

    /// About how many entries a copy of it holds.
    pub(super) fn weight(&self) -> usize {
        MAX_FREED
            + 3 * self.allocated_by.len()
            + 2 * self.state.tensors.iter().len()
            + self.handles.weight()
            + self.operations.weight()
            + self.collectives.weight()
            + self.kernels.len()
            + self.node_stacks.known.len()
            + 2 * self.predecessors.len()
    }

    pub(super) fn apply(&mut self, call: &Call, steps: &[Step], status: u64, changes: &mut Vec<Change>) {
        for block in call.inputs.iter() {
            if let Content::Symbol(symbol) = block.content {
                self.kernels.insert(block.address, symbol);
            }
        }
        self.displaced.retain(|old| call.start_ns < old.at_ns);
        let only_computes = |step: &Step| {
            step.runs() && matches!(step.action, Action::Launches { .. } | Action::Copies(_) | Action::Fills(_))
        };
        if steps.iter().all(only_computes) {
            return;
        }
        let before = self.at_stake(steps);
        self.state.follow(call, steps, status);
        let mut after = self.at_stake(steps);
        // A free can uncover an allocation whose call is still running.
        after.extend(before.iter().flat_map(|old| self.state.allocations.overlapping(old.range())));
        after.sort_unstable_by_key(|allocation| allocation.address);
        after.dedup();
        let missing_from = |list: &[Allocation], sought: &Allocation| {
            list.binary_search_by_key(&sought.address, |found| found.address).map_or(true, |at| list[at] != *sought)
        };
        let allocates = steps.iter().any(|step| matches!(step.action, Action::Allocates { .. }));
        for &allocation in before.iter().filter(|old| missing_from(&after, old)) {
            changes.push(Change::Freed(allocation));
            let made = self.made(allocation);
            self.allocated_by.remove(&allocation.address);
            if allocates {
                self.displaced.push(Freed { made, at_ns: call.exit.map_or(0, |exit| exit.end_ns) });
            } else {
                self.freed.truncate(MAX_FREED - 1);
                self.freed.push_front(Freed { made, at_ns: call.start_ns });
            }
        }
        for &allocation in after.iter().filter(|new| missing_from(&before, new)) {
            changes.push(Change::Allocated(allocation));
            self.allocated_by.insert(allocation.address, (call.seq, call.start_ns));
        }
    }

    /// Takes a call of its checkpoint: names and collectives go on counting from where the run had got to.
    pub(super) fn resume(&mut self, model: &Model, call: &Call, checkpoint: &Checkpoint) {
        self.handles.resume_counts(model, call);
        if self.collectives.counts.is_empty() {
            self.collectives.counts.extend(checkpoint.collectives.iter().copied());
        }
    }

    pub(super) fn note_node_stack(&mut self, seq: Seq, stack: Option<StackId>) {
        self.node_stacks.known.extend(stack.map(|stack| (seq, stack)));
        self.node_stacks.sweep(&self.state);
    }

    /// The live allocations that these steps could make or end, by address.
    fn at_stake(&self, steps: &[Step]) -> Vec<Allocation> {
        let (mut found, allocations) = (Vec::new(), &self.state.allocations);
        for step in steps {
            match step.action {
                Action::Allocates { address, size, .. } => {
                    found.extend(allocations.overlapping(address..address.saturating_add(size)));
                }
                Action::Frees { address } => found.extend(allocations.find(address)),
                Action::ResetsDevice => found.extend(allocations.iter()),
                _ => {}
            }
        }
        found.sort_unstable_by_key(|allocation: &Allocation| allocation.address);
        found
    }
}

impl Process {
    /// What an action is and how many bytes it moves, if a device runs it.
    pub fn subject_of(&self, action: &Action) -> Option<(Subject, u64)> {
        let is_host = |region: &Region| match self.state.allocations.find(region.base) {
            Some(found) => matches!(found.kind, MemoryKind::Pinned | MemoryKind::Registered),
            None => region.base != 0,
        };
        match action {
            Action::Launches { kernel } => Some((Subject::Kernel(self.kernels.get(kernel).copied()), 0)),
            Action::Copies(copy) => {
                Some((Subject::Copy { from_host: is_host(&copy.src), to_host: is_host(&copy.dst) }, copy.dst.bytes()))
            }
            Action::Fills(region) => Some((Subject::Fill, region.bytes())),
            _ => None,
        }
    }

    /// The work of a call that only launches one kernel, which is most of what any trace holds.
    #[inline]
    pub(super) fn launch(
        &mut self,
        model: &Model,
        call: &Call,
        kernel: u64,
        stream: Stream,
        span: Option<&DeviceSpan>,
    ) -> Work {
        let (named, known) = (call.inputs.symbol(kernel), self.kernels.get(&kernel).copied());
        if let Some(symbol) = named.filter(|_| named != known) {
            self.kernels.insert(kernel, symbol);
        }
        let (subject, ran_ns) = (Subject::Kernel(named.or(known)), span.map(|span| span.start_ns..span.end_ns));
        Work { subject, stream: self.stream_id(model, stream), bytes: 0, node: None, node_stack: None, ran_ns }
    }

    /// Adds what a step gives its stream to run, with no device times yet.
    pub(super) fn queue(&self, model: &Model, step: &Step, out: &mut Vec<Work>) {
        let mut push = |action: &Action, node, node_stack| {
            if let Some((subject, bytes)) = self.subject_of(action) {
                out.push(Work {
                    subject,
                    stream: self.stream_id(model, step.stream),
                    bytes,
                    node,
                    node_stack,
                    ran_ns: None,
                });
            }
        };
        let Action::LaunchesGraph { exec } = step.action else { return push(&step.action, None, None) };
        let Some(graph) = self.state.graphs.get(exec) else { return };
        graph.for_each_running_within(MAX_CHILD_NODES, |index, node| {
            node.work.iter().for_each(|action| push(action, Some(index), self.node_stacks.get(node).copied()))
        });
    }

    /// Finds the collectives that a call's kernels run, and names those kernels after them.
    pub(super) fn find_carriers<'a>(
        &mut self,
        seq: Seq,
        steps: impl Iterator<Item = &'a Step>,
        is_networks: bool,
        work: &mut [Work],
        out: &mut Exchanges,
    ) {
        for step in steps {
            match step.action {
                Action::Launches { .. } if is_networks => self.collectives.carry(seq, step, &self.state, out),
                Action::LaunchesGraph { exec } if step.runs() => {
                    let Some(graph) = self.state.graphs.get(exec).cloned() else { continue };
                    let mut next = 0;
                    graph.for_each_running_within(MAX_CHILD_NODES, |index, node| {
                        let requests = self.collectives.in_node(node.set_by).to_vec();
                        let Some(action) = node.work.first().filter(|_| !requests.is_empty()) else { return };
                        let subject = self.subject_of(action).map(|(subject, _)| subject);
                        let is_its = |it: &Work| it.node == Some(index) && Some(it.subject) == subject;
                        let place = (next..work.len()).find(|&place| is_its(&work[place]));
                        next = place.map_or(next, |place| place + 1);
                        for request in requests {
                            let numbered = self.collectives.number(request);
                            out.carried.extend(place.map(|place| (place, numbered.clone())));
                            out.launched.push(numbered);
                        }
                    });
                }
                _ => {}
            }
        }
        for (place, carried) in out.carried.iter().rev() {
            work.get_mut(*place).into_iter().for_each(|it| it.subject = Subject::Collective(carried.request.function));
        }
    }

    /// Names what a call, or its work, had to wait for.
    pub(super) fn find_predecessors(
        &mut self,
        model: &Model,
        seq: Seq,
        call: (&[Step], &[order::Awaited]),
        work: &[Work],
        awaited: &mut Vec<Predecessor>,
    ) {
        let mut predecessors = std::mem::take(&mut self.predecessors);
        let (stream, event) =
            (&|stream| self.stream_id(model, stream), &|event| self.number(model, "hipEvent_t", event));
        predecessors.follow(&Names { state: &self.state, stream, event }, seq, call, work, awaited);
        self.predecessors = predecessors;
    }
}

/// Graphs that embed each other twice at each level multiply out to any size.
const MAX_CHILD_NODES: usize = 1 << 16;
