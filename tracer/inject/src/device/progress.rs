//! Which streams the program has seen finish, so that `hipStreamQuery` can answer as it does without timing.
//!
//! To wait for a command that it does not time, HIP puts a marker behind it, which also flushes the caches. A timed one
//! needs no marker. So a later query finds the stream unflushed, adds the marker itself, and says that the stream is
//! busy with it. For the null stream it does so again at each query. Where nothing else is left on the stream, the query
//! waits for that marker.

use super::handlers::HandlerId;
use hiptape_formats::api::{Action, Function, Region, Role, Wait};
use hiptape_state::{State, Step, Stream, Streams};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// Counts calls.
type Tick = u64;

/// A stream's work up to a call.
#[derive(Clone, Copy)]
struct Mark {
    stream: Stream,
    tick: Tick,
}

#[derive(Default)]
struct Unfinished {
    last: Tick,
    /// The events that it waits for.
    after: Vec<Mark>,
}

#[derive(Default)]
pub struct Progress {
    tick: Tick,
    busy: FxHashMap<Stream, Unfinished>,
    events: FxHashMap<u64, Mark>,
    /// The marker of an earlier query that found the stream busy.
    queries: FxHashMap<Stream, (Tick, HandlerId)>,
}

/// A call that may wait.
#[derive(Clone, Copy)]
pub struct Waiting {
    entry: Mark,
    wait: Option<Wait>,
    moves_host_memory: bool,
    moves_array_or_variable: bool,
}

impl Progress {
    #[inline]
    pub fn queue(&mut self, stream: Stream) {
        self.tick += 1;
        self.busy.entry(stream).or_default().last = self.tick;
    }

    pub fn enter(&mut self, steps: &[Step], state: &State) -> Option<Waiting> {
        let is_host = |region: &Region| {
            region.base != 0 && state.allocations.find(region.base).is_none_or(|found| found.kind.is_shared())
        };
        let (mut stream, mut wait, mut moves_host_memory, mut moves_array_or_variable) = (None, None, false, false);
        for step in steps.iter().filter(|step| step.runs()) {
            if step.action.is_work() {
                self.queue(step.stream);
            }
            let here = Mark { stream: step.stream, tick: self.tick };
            match step.action {
                Action::Waits(own) => (stream, wait) = (Some(step.stream), Some(own)),
                Action::Copies(transfer) if transfer.dst.bytes() > 0 => {
                    stream = Some(step.stream);
                    moves_host_memory |= is_host(&transfer.dst) || is_host(&transfer.src);
                    moves_array_or_variable |= transfer.dst.base == 0 || transfer.src.base == 0;
                }
                Action::Fills(region) => moves_host_memory |= region.bytes() > 0 && is_host(&region),
                Action::RecordsEvent { event } => _ = self.events.insert(event, here),
                Action::WaitsForEvent { event } if let Some(&mark) = self.events.get(&event) => {
                    let after = &mut self.busy.entry(step.stream).or_default().after;
                    after.retain(|other| other.stream != mark.stream || other.tick > mark.tick);
                    if after.iter().all(|other| other.stream != mark.stream) {
                        after.push(mark);
                    }
                }
                Action::DestroysStream => {
                    self.busy.remove(&step.stream);
                    self.queries.remove(&step.stream);
                }
                _ => {}
            }
        }
        (wait.is_some() || moves_array_or_variable).then_some(Waiting {
            entry: Mark { stream: stream?, tick: self.tick },
            wait,
            moves_host_memory,
            moves_array_or_variable,
        })
    }

    /// `takes_in_blocking` says that the stream was named by null, whose waits take in every blocking stream.
    pub fn succeeded(&mut self, call: Waiting, function: &Function, takes_in_blocking: bool, streams: &Streams) {
        // HIP waits for a copy of an array too, though it stays within the device.
        let has_variable = || function.params.iter().any(|param| matches!(param.meaning.role, Role::Variable));
        let waits_for_array = call.moves_array_or_variable && function.stream.is_none() && !has_variable();
        match call.wait {
            Some(Wait::Stream) => self.finish_stream(call.entry, takes_in_blocking, streams),
            Some(Wait::Event(event)) => self.finish(self.events.get(&event).copied(), streams),
            Some(Wait::Device) => {
                let device = streams.device_of(call.entry.stream);
                let on_device = self.busy.iter().filter(|(stream, _)| streams.device_of(**stream) == device);
                let marks = on_device.map(|(&stream, work)| Mark { stream, tick: work.last.min(call.entry.tick) });
                self.finish(marks.collect::<Vec<_>>(), streams);
            }
            Some(Wait::StreamIfHostMemory) if call.moves_host_memory => self.finish([call.entry], streams),
            _ if waits_for_array => self.finish([call.entry], streams),
            _ => {}
        }
    }

    /// A query has found its stream busy. Returns whether that is only with the query's own marker.
    pub fn has_only(&mut self, marker: HandlerId, query: Waiting, takes_in_blocking: bool, streams: &Streams) -> bool {
        let Mark { stream, tick } = query.entry;
        if let Some(&(tick, _)) = self.queries.get(&stream).filter(|(_, earlier)| earlier.has_finished()) {
            self.queries.remove(&stream);
            self.finish_stream(Mark { stream, tick }, takes_in_blocking, streams);
        }
        let counts = |&other: &Stream| other == stream || takes_in_blocking && follows(stream, other, streams);
        let is_busy = self.busy.keys().any(counts);
        if is_busy {
            self.queries.entry(stream).or_insert((tick, marker));
        }
        !is_busy
    }

    /// The program has waited in vain, so the stream has work that we do not know of.
    pub fn is_still_busy(&mut self, query: Waiting) {
        self.queue(query.entry.stream);
    }

    fn finish_stream(&mut self, wait: Mark, takes_in_blocking: bool, streams: &Streams) {
        let last = self.busy.get(&wait.stream).map(|work| work.last).filter(|&last| last <= wait.tick);
        let is_null = takes_in_blocking && matches!(wait.stream, Stream::Null { .. });
        self.finish(if is_null { Some(wait) } else { last.map(|tick| Mark { tick, ..wait }) }, streams);
    }

    /// The work at each mark has finished, and so has all that it came after.
    fn finish(&mut self, marks: impl IntoIterator<Item = Mark>, streams: &Streams) {
        let mut marks = Vec::from_iter(marks);
        while let Some(mark) = marks.pop() {
            let null = Stream::Null { device: streams.device_of(mark.stream) };
            let candidates =
                if mark.stream == null { self.busy.keys().copied().collect() } else { vec![mark.stream, null] };
            for stream in
                candidates.into_iter().filter(|&stream| stream == mark.stream || follows(mark.stream, stream, streams))
            {
                if let Entry::Occupied(work) = self.busy.entry(stream)
                    && work.get().last <= mark.tick
                {
                    let Unfinished { last, after } = work.remove();
                    marks.extend(after.into_iter().chain([Mark { stream, tick: last }]));
                }
            }
        }
        if self.busy.is_empty() {
            self.events.clear();
        }
    }
}

/// Whether work on one stream waits for the earlier work of the other, with no event between them.
fn follows(one: Stream, other: Stream, streams: &Streams) -> bool {
    let both = [one, other];
    both.iter().any(|stream| matches!(stream, Stream::Null { .. }))
        && both.iter().all(|&stream| streams.is_blocking(stream))
        && streams.device_of(one) == streams.device_of(other)
}
