//! What one process's handles and addresses stand for, as its calls go by.

use super::order::Order;
use super::{Handles, StreamId};
use crate::operations::Operations;
use crate::ranges::Ranges;
use hiptape_formats::api::{Action, Model};
use hiptape_formats::ids::{HandleTypeId, Seq, SymbolId};
use hiptape_formats::trace::{Call, Content};
use hiptape_state::{Allocation, State, Step, Stream};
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
    pub operations: Operations,
    pub ranges: Ranges,
    pub(super) order: Order,
    /// The kernel behind each host stub and function handle.
    pub kernels: FxHashMap<u64, SymbolId>,
    /// The call that made each live allocation, by its address, and when it began.
    allocated_by: FxHashMap<u64, (Seq, u64)>,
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
            + self.handles.weight()
            + self.operations.weight()
            + self.kernels.len()
            + 2 * self.order.len()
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
        let is_displaced = |step: &Step| {
            let Action::Frees { address } = step.action else { return false };
            self.displaced.iter().any(|old| old.made.allocation.address == address)
        };
        if steps.iter().any(is_displaced) {
            return;
        }
        let before = self.at_stake(steps);
        self.state.apply(call.thread, call.seq, steps, &call.memory(), status);
        let after = self.at_stake(steps);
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
