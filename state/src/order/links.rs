//! What one call says about order, whatever came before it. Each rule is that of HIP's source, from 7.2 to 7.15.

use crate::state::State;
use crate::step::{Step, Stream};
use crate::streams::Streams;
use hiptape_formats::api::{Action, Condition, Function, MemoryKind, Region, Role, Transfer, Wait};

/// How a piece of work ties its stream to others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Records { event: u64 },
    WaitsFor { event: u64 },
    Writes { word: Region, value: u64 },
    Expects { word: Region, condition: Condition },
}

impl Link {
    /// That of the first of these steps.
    #[inline]
    pub fn of(steps: &[Step]) -> Option<Self> {
        match (steps.first()?.action, steps.get(1).map(|next| next.action)) {
            (Action::Fills(word), Some(Action::WritesValue(value))) => Some(Self::Writes { word, value }),
            (Action::WaitsForValue(word), Some(Action::Expects(condition))) => Some(Self::Expects { word, condition }),
            (action, _) => Self::of_event(action),
        }
    }

    #[inline]
    pub fn of_event(action: Action) -> Option<Self> {
        match action {
            Action::RecordsEvent { event } => Some(Self::Records { event }),
            Action::WaitsForEvent { event } => Some(Self::WaitsFor { event }),
            _ => None,
        }
    }
}

/// Work that the calling thread waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Event(u64),
    /// What has been queued on the stream itself. An idle stream does not wait for the null stream.
    Stream(Stream),
    /// What new work on the stream would come after.
    Before(Stream),
    Device(u32),
}

impl Scope {
    /// Whether it takes in all the work of `other` so far.
    #[inline]
    pub fn includes(self, other: Stream, streams: &Streams) -> bool {
        match self {
            Self::Event(_) => false,
            Self::Stream(own) => own == other,
            Self::Before(own) => {
                own == other
                    || [own, other].iter().any(|stream| matches!(stream, Stream::Null { .. }))
                        && [own, other].iter().all(|&stream| streams.is_blocking(stream))
                        && streams.device_of(own) == streams.device_of(other)
            }
            Self::Device(device) => streams.device_of(other) == device,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Awaited {
    pub scope: Scope,
    /// HIP waits for a reason of its own, which may not hold once the memory is of another origin, as in a replay.
    pub is_incidental: bool,
}

impl State {
    /// What has finished when a call has succeeded, beside any work of its own. `is_readable` tells pageable memory from
    /// device memory that no call allocated.
    pub fn awaited_by(&self, function: &Function, steps: &[Step], is_readable: &dyn Fn(u64) -> bool) -> Vec<Awaited> {
        let find = |address| self.allocations.find(self.allocations.unalias(address));
        let is_pageable = |side: &Region| side.base != 0 && find(side.base).is_none() && is_readable(side.span().start);
        let is_shared = |side: &Region| find(side.base).is_some_and(|found| found.kind.is_shared());
        let is_host = |side: &Region| is_shared(side) || is_pageable(side);
        let has_variable = || function.params.iter().any(|param| matches!(param.meaning.role, Role::Variable));
        let is_array = |side: &Region| side.base == 0 && !has_variable();
        let blocks = steps.iter().any(|step| step.action == Action::Waits(Wait::StreamIfHostMemory));
        let mut all: Vec<Awaited> = Vec::new();
        for step in steps.iter().filter(|step| step.runs()) {
            let (before, device) = (Scope::Before(step.stream), self.streams.device_of(step.stream));
            let (scope, is_incidental) = match step.action {
                Action::Waits(Wait::Event(event)) => (Scope::Event(event), false),
                Action::Waits(Wait::Device) => (Scope::Device(device), false),
                Action::Waits(Wait::Stream) if matches!(step.stream, Stream::Null { .. }) && !step.names_legacy => {
                    (before, false)
                }
                // The call's own launches came after that.
                Action::Waits(Wait::Stream) if steps.iter().any(|own| own.action.is_work()) => (before, false),
                Action::Waits(Wait::Stream) | Action::DestroysStream => (Scope::Stream(step.stream), false),
                Action::Copies(Transfer { dst: bytes, .. }) | Action::Fills(bytes) if bytes.bytes() == 0 => continue,
                // Even the asynchronous form returns only once the bytes are there.
                Action::Copies(Transfer { dst, .. }) if is_pageable(&dst) => (before, false),
                Action::Copies(Transfer { dst, src })
                    if blocks && [dst, src].iter().any(|s| is_host(s) || is_array(s)) =>
                {
                    (before, false)
                }
                Action::Copies(Transfer { dst, src }) if is_shared(&dst) && is_shared(&src) && steps.len() == 1 => {
                    if dst != Region::linear(dst.base, dst.bytes()) {
                        continue;
                    }
                    (before, true)
                }
                Action::Fills(dst) if blocks && is_host(&dst) => (before, false),
                Action::Fills(dst) if blocks => match find(dst.base) {
                    Some(found) if found.kind == MemoryKind::Device && found.address != dst.base => (before, true),
                    _ => continue,
                },
                Action::Unmaps { .. } => (before, true),
                // A free in a stream's order is an ordinary one, unless a pool owns the memory.
                Action::Frees { address } if function.stream.is_some() => match find(address) {
                    Some(found) if found.kind == MemoryKind::Device => (Scope::Device(found.device), true),
                    _ => continue,
                },
                _ => continue,
            };
            let awaited = Awaited { scope, is_incidental };
            all.extend((all.last() != Some(&awaited)).then_some(awaited));
        }
        all
    }
}
