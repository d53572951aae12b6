//! Follows one process's threads, and notes on each piece of work what held the CPU up before it.

use super::cause::Cause;
use super::places::{PlaceId, Places};
use super::shares::Activity;
use crate::follow::{Seen, StreamId, Subject};
use crate::ranges::RangeLevel;
use hiptape_formats::api::{Action, Library, MemoryKind, Region};
use hiptape_formats::ids::Seq;
use std::ops::Range;
use std::sync::Arc;

/// What a framework may take from one call to the next. Anything longer is the program's own work.
pub(super) const OVERHEAD_NS: u64 = 300_000;
/// Up to this size, starting a copy takes longer than moving its bytes.
const SMALL_COPY: u64 = 64 << 10;
/// A shorter call is never named as the cause of a gap.
const LONG_CALL_NS: u64 = 20_000;
/// So many polls in vain are a wait.
const MIN_POLLS: u32 = 3;
/// Of each kind of thing that a thread remembers until its next work.
const MAX_KEPT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stall {
    Wait,
    /// A small upload that waits for the stream.
    Upload,
    Allocation,
    Free,
    /// An asynchronous copy that did not return at once, and whether the CPU or another stream had work meanwhile.
    BlockedCopy {
        held_up_more: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stalled {
    pub stall: Stall,
    pub place: PlaceId,
    pub ns: u64,
    pub count: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Begun {
    pub place: PlaceId,
    pub start_ns: u64,
    pub name: Arc<str>,
}

/// What came between a piece of work and the one before it.
#[derive(Clone, Debug, Default)]
pub(super) struct Before {
    pub stalls: Vec<Stalled>,
    pub ranges: Vec<Begun>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Kernel,
    SmallCopy {
        to_host: bool,
        bytes: u32,
    },
    /// A later piece of its call's work, as in a graph, or the housekeeping of RCCL.
    Incidental,
    Other,
}

/// Work with a device time.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub time: Range<u64>,
    pub seq: Seq,
    /// Its place in its call's work.
    pub index: u32,
    pub place: PlaceId,
    pub queued_ns: u64,
    /// From the thread's last work or wait to its call.
    pub turnaround_ns: u64,
    /// Its place has queued work before.
    pub is_repeat: bool,
    pub activity: Activity,
    pub form: Form,
    /// That of the gap before it, if it has one.
    pub cause: Cause,
    pub before: Option<Box<Before>>,
}

#[derive(Clone, Default)]
struct Thread {
    /// When its last call that queued work or waited returned.
    free_ns: u64,
    stalls: Vec<Stalled>,
    /// The copies that blocked it since its last kernel, which cost nothing if it waits next anyway.
    blocked: Vec<(PlaceId, StreamId, u64)>,
    long_calls: Vec<(PlaceId, Range<u64>)>,
    /// How many polls were in vain, and when the first began.
    polls: (u32, u64),
    kernel_stream: Option<StreamId>,
}

#[derive(Clone, Default)]
pub(super) struct Queueing {
    pub places: Places,
    threads: Vec<Thread>,
    /// Of any thread, since a framework's workers queue what the program's own thread has labelled.
    ranges: Vec<Begun>,
    /// The last call that queued work or waited, of those that have a line.
    last: Option<PlaceId>,
    /// When all the work so far ends.
    ends_ns: u64,
}

impl Queueing {
    #[inline]
    pub fn add(&mut self, seen: &Seen, visit: impl FnMut(Piece)) {
        let call = &seen.call;
        let time = call.start_ns..call.exit.map_or(call.start_ns, |exit| exit.end_ns);
        let is_long = time.end - time.start >= LONG_CALL_NS;
        if seen.steps.is_empty() && !is_long && seen.function.library != Library::Roctx || !seen.is_of_the_run() {
            return;
        }
        if self.threads.len() <= call.thread.index() {
            self.threads.resize_with(call.thread.index() + 1, Thread::default);
        }
        if !seen.work.is_empty() {
            return self.queue(seen, time, visit);
        }
        if let Some(range) = seen.process.ranges.changed_by(call.seq) {
            let begins = range.end_ns.is_none() || range.place == RangeLevel::Marker;
            if begins
                && self.ranges.len() < MAX_KEPT
                && let Some(place) = self.places.of_range(seen, &range.name)
                && self.ranges.iter().all(|begun| begun.place != place)
            {
                self.ranges.push(Begun { place, start_ns: range.start_ns, name: range.name.clone() });
            }
        } else if !seen.is_enclosed && seen.function.is_entry_point() {
            self.idle_call(seen, time, is_long);
        }
    }

    /// A call that queues nothing.
    fn idle_call(&mut self, seen: &Seen, mut time: Range<u64>, is_long: bool) {
        let thread = &mut self.threads[seen.call.thread.index()];
        let mut stall = stall_of(seen).filter(|_| !seen.is_networks);
        if seen.function.traits.polls {
            let (count, start_ns) = std::mem::take(&mut thread.polls);
            if !seen.was_accepted() {
                thread.polls = (count.saturating_add(1), if count == 0 { time.start } else { start_ns });
            }
            stall = stall.filter(|_| seen.was_accepted() && count >= MIN_POLLS);
            time.start = if stall.is_some() { start_ns } else { time.start };
        }
        if stall.is_none() && !is_long {
            return;
        }
        let (place, _) = self.places.of_call(seen);
        if is_long {
            thread.note_long_call(place, time.clone());
        }
        match stall {
            Some(Stall::Wait) => {
                thread.stop_overlapping(time.start);
                thread.stall(Stall::Wait, place, time.end - time.start);
                (thread.free_ns, self.last) = (time.end, self.places[place].has_line.then_some(place).or(self.last));
            }
            Some(stall) => thread.stall(stall, place, time.end - time.start),
            None => {}
        }
    }

    fn queue(&mut self, seen: &Seen, time: Range<u64>, mut visit: impl FnMut(Piece)) {
        let (place, is_repeat) = self.places.of_call(seen);
        let (thread, first) = (&mut self.threads[seen.call.thread.index()], &seen.work[0]);
        let (form, took_ns) = (form_of(seen), time.end - time.start);
        if took_ns >= LONG_CALL_NS {
            thread.note_long_call(place, time.clone());
        }
        if seen.work.iter().any(|work| Activity::of(work.subject) != Activity::Copying) {
            thread.launch_in(first.stream);
        }
        let (turnaround_ns, ended_ns) = (time.start.saturating_sub(thread.free_ns), self.ends_ns);
        let timed = || seen.work.iter().zip(0..).filter_map(|(work, index)| Some((work.ran_ns.clone()?, work, index)));
        let leader = timed().min_by_key(|(ran, ..)| ran.start).map(|(.., index)| index);
        for (ran, work, index) in timed() {
            let (mut cause, mut before) = (Cause::Held(place), None);
            if Some(index) == leader {
                // Earlier work may start later still, in another stream.
                let from_ns = if ended_ns <= ran.start { ended_ns } else { thread.free_ns };
                cause = thread.cause_of(from_ns..ran.start, (place, &time), self.last);
                if !thread.stalls.is_empty() || !self.ranges.is_empty() {
                    let (stalls, ranges) = (std::mem::take(&mut thread.stalls), std::mem::take(&mut self.ranges));
                    before = Some(Box::new(Before { stalls, ranges }));
                }
            }
            self.ends_ns = self.ends_ns.max(ran.end);
            visit(Piece {
                time: ran,
                seq: seen.call.seq,
                index,
                place,
                queued_ns: time.start,
                turnaround_ns,
                is_repeat,
                activity: Activity::of(work.subject),
                form: if Some(index) == leader { form } else { Form::Incidental },
                cause,
                before,
            });
        }
        thread.long_calls.retain(|(_, call)| call.end >= time.end);
        if matches!(first.subject, Subject::Copy { .. }) && form != Form::Incidental {
            thread.copy(seen, (place, &time), form, ended_ns);
        }
        (thread.free_ns, thread.polls) = (time.end, (0, 0));
        self.last = self.places[place].has_line.then_some(place).or(self.last);
    }
}

impl Thread {
    fn stall(&mut self, stall: Stall, place: PlaceId, ns: u64) {
        // Once it has waited, a second wait has little left to wait for. Frameworks often make both.
        let is_alike = |known: &&mut Stalled| known.stall == stall && (known.place == place || stall == Stall::Wait);
        let has_room = self.stalls.len() < MAX_KEPT;
        match self.stalls.iter_mut().find(is_alike) {
            Some(known) => (known.ns, known.count) = (known.ns.saturating_add(ns), known.count + 1),
            None if has_room => self.stalls.push(Stalled { stall, place, ns, count: 1 }),
            None => {}
        }
    }

    fn note_long_call(&mut self, place: PlaceId, time: Range<u64>) {
        if self.long_calls.len() == MAX_KEPT {
            let lengths = self.long_calls.iter().map(|(_, call)| call.end - call.start);
            let shortest = lengths.zip(0..).min().map_or(0, |(_, index)| index);
            self.long_calls.remove(shortest);
        }
        self.long_calls.push((place, time));
    }

    /// After a copy that it has just queued. `ended_ns` is when the work before that ends.
    fn copy(&mut self, seen: &Seen, (place, time): (PlaceId, &Range<u64>), form: Form, ended_ns: u64) {
        let (work, took_ns) = (&seen.work[0], time.end - time.start);
        let is_synchronous = seen.steps.iter().any(|step| matches!(step.action, Action::Waits(_)));
        if !seen.waits.is_empty() {
            if is_synchronous {
                self.stop_overlapping(time.start);
            }
            let is_upload = matches!(form, Form::SmallCopy { to_host: false, .. });
            self.stall(if is_upload { Stall::Upload } else { Stall::Wait }, place, took_ns);
        }
        // A call that was slow with nothing to wait for or to move has only lost its processor.
        let had_reason = form == Form::Other || ended_ns > time.start.saturating_add(LONG_CALL_NS);
        let outlasted_start = work.ran_ns.as_ref().is_none_or(|ran| ran.start <= time.end);
        if !is_synchronous && had_reason && outlasted_start && self.blocked.len() < MAX_KEPT && is_pageable(seen) {
            self.blocked.push((place, work.stream, took_ns));
        }
    }

    #[inline]
    fn launch_in(&mut self, stream: StreamId) {
        let earlier = self.kernel_stream.replace(stream);
        while let Some((place, own, ns)) = self.blocked.pop() {
            let held_up_more = own != stream || earlier.is_some_and(|earlier| earlier != own);
            self.stall(Stall::BlockedCopy { held_up_more }, place, ns);
        }
    }

    /// It begins to wait. Only what it did since those copies could have overlapped with them.
    fn stop_overlapping(&mut self, now_ns: u64) {
        let mut worked_ns = Some(now_ns.saturating_sub(self.free_ns)).filter(|ns| *ns > OVERHEAD_NS).unwrap_or(0);
        while let Some((place, _, ns)) = self.blocked.pop() {
            if worked_ns > 0 {
                self.stall(Stall::BlockedCopy { held_up_more: true }, place, ns.min(worked_ns));
                worked_ns = worked_ns.saturating_sub(ns);
            }
        }
    }

    /// Of a gap that ends with the work of this call.
    #[inline]
    fn cause_of(&self, gap: Range<u64>, (place, time): (PlaceId, &Range<u64>), last: Option<PlaceId>) -> Cause {
        let half_ns = gap.end.saturating_sub(gap.start) / 2;
        if time.end <= gap.start.midpoint(gap.end) && (self.stalls.is_empty() || half_ns > OVERHEAD_NS) {
            return Cause::Held(place);
        }
        let inside = |call: &Range<u64>| call.end.min(gap.end).saturating_sub(call.start.max(gap.start));
        let (mut in_calls_ns, mut covered_ns, mut longest) = (0, 0, None::<(PlaceId, u64)>);
        for (place, call) in &self.long_calls {
            let (is_nested, ns) = (call.start < covered_ns, inside(call));
            in_calls_ns += if is_nested { 0 } else { ns };
            covered_ns = covered_ns.max(call.end);
            // The call inside a library's says more, if it took most of the time.
            if longest.is_none_or(|(_, most_ns)| ns > if is_nested { most_ns / 2 } else { most_ns }) {
                longest = Some((*place, ns));
            }
        }
        let is_prompt = time.start.saturating_sub(self.free_ns.max(gap.start)) <= OVERHEAD_NS;
        let wait = self.stalls.iter().find(|it| matches!(it.stall, Stall::Wait | Stall::Upload));
        let waking_ns = self.free_ns.saturating_sub(gap.start);
        match (longest.filter(|_| in_calls_ns > half_ns), wait) {
            (_, Some(wait)) if waking_ns > half_ns => Cause::Waited(wait.place),
            (Some((call, _)), _) if call != place || half_ns > OVERHEAD_NS / 2 => Cause::Calling(call),
            (_, Some(wait)) if is_prompt => Cause::Waited(wait.place),
            _ if is_prompt => Cause::Queueing(place),
            _ => Cause::Elsewhere(last, place),
        }
    }
}

fn stall_of(seen: &Seen) -> Option<Stall> {
    let of_action = |action: Action| match action {
        // The calls that take a stream use a pool, which is the cure.
        _ if seen.function.stream.is_some() => None,
        Action::Allocates { kind: MemoryKind::Variable | MemoryKind::Descriptor, .. } => None,
        Action::Allocates { .. } => Some(Stall::Allocation),
        Action::Frees { address: 1.. } => Some(Stall::Free),
        _ => None,
    };
    let of_memory = seen.steps.iter().filter(|step| step.runs()).find_map(|step| of_action(step.action));
    of_memory.or((!seen.waits.is_empty()).then_some(Stall::Wait)).filter(|_| !seen.is_error())
}

#[inline]
fn form_of(seen: &Seen) -> Form {
    let first = &seen.work[0];
    match first.subject {
        _ if first.node.is_some() => Form::Other,
        Subject::Collective(_) => Form::Other,
        _ if seen.is_networks => Form::Incidental,
        Subject::Kernel(_) => Form::Kernel,
        Subject::Copy { to_host, .. } if first.bytes <= SMALL_COPY => {
            Form::SmallCopy { to_host, bytes: first.bytes as u32 }
        }
        _ => Form::Other,
    }
}

fn is_pageable(seen: &Seen) -> bool {
    let allocations = &seen.process.state.allocations;
    let is_unknown = |side: &Region| side.base != 0 && allocations.find(allocations.unalias(side.base)).is_none();
    seen.steps
        .iter()
        .any(|step| matches!(step.action, Action::Copies(it) if is_unknown(&it.src) || is_unknown(&it.dst)))
}
