//! Takes a process's whole calls in the order of their entries, and keeps those that something alive needs.

use super::alive::{Alive, Key, Life};
use super::collectives::Collectives;
use super::record::{Object, Record, Touch};
use super::sweep;
use super::touches::Reading;
use crate::allocations::Allocation;
use crate::handles::{HandleUse, Handles};
use crate::nesting::Maker;
use crate::state::State;
use crate::step::{Destination, Step};
use crate::streams::capture_is_over;
use crate::tensors;
use hiptape_formats::api::{Action, Collective, Function, Library, MemoryKind, Model, Purpose};
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Call, Content};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// With fewer records, a sweep is not worth its time.
const MIN_SWEEP: usize = 1 << 10;
const MAX_LEFT: usize = 256;
const MAX_FREED: usize = 16;

pub(super) struct Event {
    /// Once it has ended, its handle can be that of any other kind of object.
    life: Option<Life>,
    pub device: u32,
    pub is_recorded: bool,
}

#[derive(Default)]
pub(super) struct Living {
    pub state: State,
    pub handles: Handles,
    pub alive: Alive,
    pub records: Vec<Record>,
    pub collectives: Collectives,
    pub events: BTreeMap<u64, Event>,
    /// Those that have chosen a device.
    pub threads: BTreeSet<ThreadId>,
    /// The starts of the allocations that RCCL has made for itself.
    pub networks: BTreeSet<u64>,
    /// Communicators that have ended. Another rank's trace may begin earlier, and would miss this one in them.
    left: VecDeque<Object>,
    /// The device memory that was freed last. A pointer to it may still be used, which the doctor must be able to name.
    freed: VecDeque<Object>,
    kept_by_last_sweep: usize,
}

impl Living {
    pub fn take(&mut self, model: &Model, mut draft: Draft, maker: Maker) {
        let (call, function) = (draft.view(), &model[draft.function]);
        let status = call.status(function).unwrap_or(u64::MAX);
        self.handles.resume_counts(model, &call);
        if maker == Maker::Hip {
            if status == 0 {
                self.handles.follow(model, &call);
            }
            return;
        }
        self.alive.advance_to(call.start_ns);
        self.state.resume_counts(&call);
        let (steps, device) =
            (self.state.steps_of(model, function, &call), self.state.streams.current_device(call.thread));
        let (mut touches, mut counts) = (Vec::new(), Vec::new());
        if function.library.is_networked() && function.is_entry_point() && maker != Maker::Network {
            self.collectives.follow(function, &call, &self.state);
        }
        if status == 0 {
            touches = self.touches_of(model, &call, &steps, maker);
            self.note_freed(&steps, &touches, maker);
            counts = self.name(model, &call, &steps);
            self.note(model, &call, &steps, maker);
        }
        for step in steps.iter().filter(|_| capture_is_over(status)) {
            if let (Action::EndsCapture { .. }, Destination::Capture(id)) = (step.action, step.destination) {
                self.alive.forget(Key::Capture(id.0));
            }
        }
        self.state.follow(&call, &steps, status);
        self.join_captures(function, &call, &steps, maker, &mut touches);
        let may_be_captured = function.library != Library::Hip && self.state.streams.is_any_captured();
        if status != 0 || !may_be_captured && touches.iter().all(|(_, it)| matches!(it, Touch::Reads | Touch::Names)) {
            return;
        }
        if function.library.is_networked() {
            self.left.extend(touches.iter().filter(|(_, touch)| *touch == Touch::Ends).map(|(object, _)| *object));
            self.left.drain(..self.left.len().saturating_sub(MAX_LEFT));
        }
        let makes_or_ends = touches.iter().any(|(_, touch)| matches!(touch, Touch::Creates | Touch::Ends));
        let part_of = match maker {
            Maker::Library(outer) if function.library != Library::Hip && !makes_or_ends => Some(outer),
            _ => None,
        };
        draft.retain_blocks(|block| !matches!(block.content, Content::Count(_)));
        counts.into_iter().for_each(|(kind, count)| draft.inputs.push(count.into(), Content::Count(kind.as_bytes())));
        if self.records.len() >= MIN_SWEEP.max(2 * self.kept_by_last_sweep) && call_is_outermost(maker) {
            self.sweep_with(&touches);
        }
        self.records.push(Record { call: draft, device, touches, part_of });
    }

    fn touches_of(&mut self, model: &Model, call: &Call, steps: &[Step], maker: Maker) -> Vec<(Object, Touch)> {
        let around = self.outer(maker).into_iter().flat_map(|outer| &outer.touches);
        let made: Vec<_> = around.filter(|(_, touch)| *touch == Touch::Creates).map(|(object, _)| *object).collect();
        let (function, state, alive) = (&model[call.function], &self.state, &mut self.alive);
        Reading { model, function, call, steps, state, alive, made_around: &made, touches: Vec::new() }.read()
    }

    fn outer(&mut self, maker: Maker) -> Option<&mut Record> {
        let Maker::Library(outer) = maker else { return None };
        self.record(outer)
    }

    fn record(&mut self, seq: Seq) -> Option<&mut Record> {
        self.records.iter_mut().rev().take_while(|it| it.call.seq >= seq).find(|it| it.call.seq == seq)
    }

    /// Some calls belong to a capture though none of their own steps goes into it.
    fn join_captures(
        &mut self,
        function: &Function,
        call: &Call,
        steps: &[Step],
        maker: Maker,
        touches: &mut Vec<(Object, Touch)>,
    ) {
        let streams = &self.state.streams;
        let is_captured =
            |it: Collective| streams.capture_of(streams.resolve_on(call.thread, it.stream, it.member.device)).is_some();
        let is_for_any = function.library.is_networked()
            && Collective::of(function, call.args, &call.memory()).is_none_or(is_captured)
            || function.is(Purpose::SetsCaptureMode)
            || function.is(Purpose::AddsArgument);
        touches.extend(self.alive.captures().filter(|_| is_for_any).map(|(_, it)| (it.whole, Touch::Changes)));
        for step in steps.iter().filter(|step| step.action.is_work()) {
            if let Destination::Capture(id) = step.destination
                && let Some(capture) = self.alive.get(Key::Capture(id.0))
                && let Some(outer) = self.outer(maker)
            {
                outer.touches.push((capture.whole, Touch::Changes));
            }
        }
    }

    /// Names the call's handles. Returns how far each count that it adds to had got before it.
    fn name<'a>(&mut self, model: &'a Model, call: &Call, steps: &[Step]) -> Vec<(&'a str, u32)> {
        let before: BTreeMap<_, _> = self.handles.counts().collect();
        self.handles.follow(model, call);
        let handles = self.handles.counts().filter_map(|(ty, now)| {
            Some((model[ty].as_str(), before.get(&ty).copied().unwrap_or(0))).filter(|(_, before)| *before != now)
        });
        let memory = steps.iter().filter_map(|step| match step.action {
            Action::Allocates { kind, .. } => Some(self.state.allocations.count(kind)),
            Action::AllocatesTensor(_) => Some((tensors::PREFIX, self.state.tensors.count)),
            _ => None,
        });
        handles.chain(memory).collect()
    }

    fn note_freed(&mut self, steps: &[Step], touches: &[(Object, Touch)], maker: Maker) {
        let is_on_device = |address| {
            self.state
                .allocations
                .find(address)
                .is_some_and(|it| matches!(it.kind, MemoryKind::Device | MemoryKind::Pool))
        };
        let frees = |step: &Step| matches!(step.action, Action::Frees { address } if is_on_device(address));
        if maker == Maker::Program && steps.iter().any(frees) {
            self.freed.extend(touches.iter().filter(|(_, touch)| *touch == Touch::Ends).map(|(object, _)| *object));
            self.freed.drain(..self.freed.len().saturating_sub(MAX_FREED));
        }
    }

    /// Follows what a checkpoint restores by calls of its own.
    fn note(&mut self, model: &Model, call: &Call, steps: &[Step], maker: Maker) {
        let (function, device) = (&model[call.function], self.state.streams.current_device(call.thread));
        let launches = steps.iter().any(|step| step.runs() && matches!(step.action, Action::Launches { .. }));
        model.for_each_reference(function, call.args, &call.memory(), &mut |value, direction| {
            match HandleUse::of(value, direction).filter(|(ty, _)| model[*ty] == "hipEvent_t") {
                // A replay has none of RCCL's own events, so it cannot record them again.
                Some((_, HandleUse::Creates)) if maker == Maker::Network => _ = self.events.remove(&value.word()),
                Some((_, HandleUse::Creates)) => {
                    let life = self.alive.get(Key::Handle(value.word()));
                    self.events.insert(value.word(), Event { life, device, is_recorded: false });
                }
                // A launch records the event for its start too.
                Some(_) if launches => _ = self.events.entry(value.word()).and_modify(|event| event.is_recorded = true),
                _ => {}
            }
        });
        let is_external = steps.iter().any(|step| step.action == Action::IsExternal);
        for step in steps {
            self.collectives.follow_step(call, step, &self.state);
            match step.action {
                Action::RecordsEvent { event }
                    if is_external || !matches!(step.destination, Destination::Capture(_)) =>
                {
                    self.events.entry(event).and_modify(|event| event.is_recorded = true);
                }
                Action::SetsDevice { .. } | Action::SetsContext { .. } | Action::PushesContext { .. } => {
                    self.threads.insert(call.thread);
                }
                Action::Allocates { address, .. } if maker == Maker::Network => _ = self.networks.insert(address),
                Action::Allocates { address, .. } => _ = self.networks.remove(&address),
                _ => {}
            }
        }
    }

    pub fn is_replayed(&self, allocation: &Allocation) -> bool {
        !allocation.in_graph && !self.networks.contains(&allocation.address)
    }

    pub fn has_allocation(&self, start: u64) -> bool {
        self.alive.get(Key::Allocation(start)).is_some()
    }

    /// The candidates among the records that these calls need for their handles and their device.
    pub fn needed_by(mut self, model: &Model, calls: &[Draft], is_candidate: impl Fn(&Call) -> bool) -> BTreeSet<Seq> {
        let device = calls.first().map_or(0, |call| self.state.streams.current_device(call.thread));
        let mut roots = Vec::from_iter(self.alive.get(Key::Device(device)).map(|life| life.object));
        for call in calls.iter().map(Draft::view) {
            let steps = self.state.steps_of(model, &model[call.function], &call);
            roots.extend(self.touches_of(model, &call, &steps, Maker::Program).into_iter().map(|(object, _)| object));
        }
        // A captured call is to run by itself.
        roots.retain(|root| self.alive.captures().all(|(_, capture)| capture.whole != *root));
        self.records.retain(|record| is_candidate(&record.call.view()));
        self.records.iter_mut().for_each(|record| record.touches.retain(|(object, _)| !object.is_memory()));
        let is_needed = sweep::needed(&self.records, roots.into_iter());
        self.records.iter().zip(is_needed).filter(|(_, is_needed)| *is_needed).map(|(it, _)| it.call.seq).collect()
    }

    pub fn sweep(&mut self) {
        self.sweep_with(&[]);
    }

    /// Drops the records that neither the living objects need, nor the call that has these touches.
    fn sweep_with(&mut self, next: &[(Object, Touch)]) {
        let Self { state, alive, records, .. } = self;
        alive.retain(|key| match key {
            Key::Allocation(address) => state.allocations.find(address).is_some_and(|it| it.address == address),
            Key::Tensor(address) => state.tensors.find(address).is_some_and(|it| it.address == address),
            _ => true,
        });
        let roots = alive
            .objects()
            .chain(next.iter().map(|(object, _)| *object))
            .chain(self.left.iter().chain(&self.freed).copied());
        let mut is_needed = sweep::needed(records, roots).into_iter();
        records.retain(|_| is_needed.next().unwrap_or(true));
        self.events.retain(|handle, event| event.life.is_some() && alive.get(Key::Handle(*handle)) == event.life);
        self.networks.retain(|address| alive.get(Key::Allocation(*address)).is_some());
        self.collectives.retain(records.iter().map(|record| record.call.seq));
        self.kept_by_last_sweep = records.len();
    }
}

/// A library's call learns only from the calls inside it whether it is needed, so no sweep may come between them.
fn call_is_outermost(maker: Maker) -> bool {
    !matches!(maker, Maker::Library(_))
}
