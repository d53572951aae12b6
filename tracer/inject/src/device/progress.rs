//! Which streams the program has seen finish, so that `hipStreamQuery` can answer as it does without timing.
//!
//! To wait for a command that it does not time, HIP puts a marker behind it, which also flushes the caches. A timed one
//! needs no marker. So a later query finds the stream unflushed, adds the marker itself, and says that the stream is
//! busy with it. For the null stream it does so again at each query. Where nothing else is left on the stream, the query
//! waits for that marker.

use super::handlers::HandlerId;
use hiptape_formats::api::Action;
use hiptape_state::order::Scope;
use hiptape_state::{Step, Stream, Streams};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// Counts calls.
pub type Tick = u64;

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

impl Progress {
    #[inline]
    pub fn queue(&mut self, stream: Stream) {
        self.tick += 1;
        self.busy.entry(stream).or_default().last = self.tick;
    }

    /// Returns the call's tick.
    pub fn enter(&mut self, steps: &[Step]) -> Tick {
        for step in steps.iter().filter(|step| step.runs()) {
            if step.action.is_work() {
                self.queue(step.stream);
            }
            let here = Mark { stream: step.stream, tick: self.tick };
            match step.action {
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
        self.tick
    }

    /// A call that was entered at `tick` has waited for the scope.
    pub fn has_waited(&mut self, scope: Scope, tick: Tick, streams: &Streams) {
        let marks = match scope {
            Scope::Event(event) => Vec::from_iter(self.events.get(&event).copied()),
            Scope::Before(stream) => vec![Mark { stream, tick }],
            Scope::Stream(_) | Scope::Device(_) => {
                let waited =
                    self.busy.iter().filter(|(stream, work)| work.last <= tick && scope.includes(**stream, streams));
                waited.map(|(&stream, work)| Mark { stream, tick: work.last }).collect()
            }
        };
        self.finish(marks, streams);
    }

    /// A query has found its stream busy. Returns whether that is only with the query's own marker.
    pub fn has_only(&mut self, marker: HandlerId, scope: Scope, tick: Tick, streams: &Streams) -> bool {
        let (Scope::Stream(stream) | Scope::Before(stream)) = scope else { return false };
        if let Some(&(tick, _)) = self.queries.get(&stream).filter(|(_, earlier)| earlier.has_finished()) {
            self.queries.remove(&stream);
            self.has_waited(scope, tick, streams);
        }
        let is_busy = self.busy.keys().any(|&other| scope.includes(other, streams));
        if is_busy {
            self.queries.entry(stream).or_insert((tick, marker));
        }
        !is_busy
    }

    /// The work at each mark has finished, and so has all that it came after.
    fn finish(&mut self, mut marks: Vec<Mark>, streams: &Streams) {
        while let Some(mark) = marks.pop() {
            let null = Stream::Null { device: streams.device_of(mark.stream) };
            let candidates =
                if mark.stream == null { self.busy.keys().copied().collect() } else { vec![mark.stream, null] };
            for stream in candidates.into_iter().filter(|&stream| Scope::Before(mark.stream).includes(stream, streams))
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
