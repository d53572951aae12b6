//! What each wait proves has finished. Streams are ordered by events, and by the null stream's implicit waits.

use hiptape_formats::state::{Stream, Streams};
use std::collections::HashMap;

/// One stream's life. A handle that is used again gets a new lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Lane(usize);

/// Counts the entries and exits of calls.
pub type Tick = u64;

/// Stands for all work, on each lane, whose call had returned before that lane's tick.
#[derive(Clone, Debug, Default)]
pub struct Frontier(Vec<(Lane, Tick)>);

impl Frontier {
    pub fn covers(&self, lane: Lane, returned: Tick) -> bool {
        self.0.iter().any(|&(own, tick)| own == lane && returned < tick)
    }

    pub fn advance(&mut self, lane: Lane, tick: Tick) {
        match self.0.iter_mut().find(|(own, _)| *own == lane) {
            Some((_, own)) => *own = tick.max(*own),
            None => self.0.push((lane, tick)),
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&(lane, tick)| self.advance(lane, tick));
    }
}

struct LaneState {
    stream: Stream,
    device: u32,
    blocking: bool,
    /// What its next work comes after, on other lanes.
    after: Frontier,
}

#[derive(Default)]
pub struct Order {
    lanes: Vec<LaneState>,
    by_stream: HashMap<Stream, Lane>,
    events: HashMap<u64, Frontier>,
}

impl Order {
    pub fn lane(&mut self, stream: Stream, streams: &Streams) -> Lane {
        *self.by_stream.entry(stream).or_insert_with(|| {
            let (device, blocking) = (streams.device_of(stream), streams.is_blocking(stream));
            self.lanes.push(LaneState { stream, device, blocking, after: Frontier::default() });
            Lane(self.lanes.len() - 1)
        })
    }

    pub fn retire(&mut self, stream: Stream) {
        self.by_stream.remove(&stream);
    }

    fn frontier(&self, now: Tick, includes: impl Fn(Lane, &LaneState) -> bool) -> Frontier {
        let mut frontier = Frontier::default();
        for (index, state) in self.lanes.iter().enumerate().filter(|(index, state)| includes(Lane(*index), state)) {
            frontier.advance(Lane(index), now);
            frontier.join(&state.after);
        }
        frontier
    }

    /// What has finished when the lane's work so far has, or else when its next work starts.
    pub fn of_lane(&self, lane: Lane, now: Tick, next_work: bool) -> Frontier {
        let is_null = |state: &LaneState| matches!(state.stream, Stream::Null { .. });
        let own = &self.lanes[lane.0];
        self.frontier(now, |other, state| {
            let are_linked = state.device == own.device && state.blocking && own.blocking;
            other == lane || are_linked && (is_null(own) || is_null(state) && next_work)
        })
    }

    pub fn of_device(&self, device: u32, now: Tick) -> Frontier {
        self.frontier(now, |_, state| state.device == device)
    }

    pub fn of_event(&self, event: u64) -> Frontier {
        self.events.get(&event).cloned().unwrap_or_default()
    }

    pub fn record(&mut self, event: u64, frontier: Frontier) {
        self.events.insert(event, frontier);
    }

    pub fn follow(&mut self, lane: Lane, frontier: &Frontier) {
        self.lanes[lane.0].after.join(frontier);
    }
}
