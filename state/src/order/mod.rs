//! What is sure to have finished before what. The recorder, the doctor and the viewer all go by these rules.
//!
//! A call's work is placed as the call begins, and committed once it has succeeded. So where two threads' calls overlap,
//! neither is taken to come after the other.

mod clock;
mod launch;
mod links;
mod values;

pub use clock::{Clock, Lane, Point, Tick};
pub use launch::{HostNode, Launch};
pub use links::{Awaited, Link, Scope};

use crate::state::State;
use crate::step::{Step, Stream};
use crate::streams::Streams;
use hiptape_formats::api::{Action, Memory, Region, Transfer};
use hiptape_formats::bytes::word;
use rustc_hash::FxHashMap;
use std::ops::Range;
use values::{Gate, Release, Values, Write};

/// From this many lanes on, an idle stream gives its lane up.
const MANY_LANES: usize = 64;

#[derive(Clone, Debug)]
struct Queue {
    /// `None` once it is gone.
    stream: Option<Stream>,
    device: u32,
    is_blocking: bool,
    /// Its work so far, and all that this comes after.
    clock: Clock,
    last_placed: Tick,
}

/// One step's work, in its place.
#[derive(Clone, Debug)]
pub struct Placed {
    pub point: Point,
    /// What it waits for on other lanes.
    awaits: Clock,
    leaves: Mark,
    /// For a graph with event nodes or host nodes.
    pub launch: Option<Box<Launch>>,
}

/// What later work can wait for, or no longer can.
#[derive(Clone, Debug)]
enum Mark {
    None,
    Event(u64, Clock),
    Value(u64, Box<Write>),
    Gate(Box<Gate>),
    Overwrites(Range<u64>),
}

/// With more than `MAX_LANES` streams busy at once, the work of the longest idle one counts as finished.
#[derive(Clone, Debug, Default)]
pub struct Order<const MAX_LANES: usize = { usize::MAX }> {
    queues: Vec<Queue>,
    lanes: FxHashMap<Stream, Lane>,
    events: FxHashMap<u64, Clock>,
    values: Values,
    finished: Clock,
}

impl<const MAX_LANES: usize> Order<MAX_LANES> {
    /// Places the first of `steps`. `earlier` is the same call's work so far. `memory` is the program's, as it is now.
    #[inline]
    pub fn place(
        &mut self,
        state: &State,
        steps: &[Step],
        earlier: &[Placed],
        now: Tick,
        memory: &dyn Memory,
    ) -> Placed {
        let (step, lane) = (&steps[0], self.lane_of(steps[0].stream, &state.streams));
        let point = Point { lane, entered: now, returned: Tick::MAX, node: None };
        let mut placed = Placed { point, awaits: Clock::default(), leaves: Mark::None, launch: None };
        self.queues[lane.0].last_placed = now;
        if self.queues[lane.0].is_blocking {
            let own = &self.queues[lane.0].clock;
            for (other, queue) in self.lanes().zip(&self.queues) {
                if own.tick(other) < queue.clock.tick(other) && queue.is_in(Scope::Before(step.stream), &state.streams)
                {
                    placed.awaits.join(&queue.clock);
                }
            }
        }
        if let Some(before) = earlier.iter().rfind(|before| before.point.lane == lane) {
            placed.awaits.join(&before.awaits);
            placed.awaits = placed.awaits.with(point, None);
        }
        match (Link::of(steps), step.action) {
            (Some(link), _) => self.link(&mut placed, link, earlier, memory),
            (_, Action::LaunchesGraph { exec }) => {
                let graph = state.graphs.get(exec).filter(|graph| graph.has_links());
                let event = |event| self.events.get(&event).cloned().unwrap_or_default();
                placed.launch = graph.map(|graph| Box::new(Launch::new(graph, point, self.start_of(&placed), &event)));
            }
            (_, Action::Copies(Transfer { dst, .. }) | Action::Fills(dst)) => {
                placed.leaves = Mark::Overwrites(dst.span())
            }
            _ => {}
        }
        placed
    }

    fn link(&self, placed: &mut Placed, link: Link, earlier: &[Placed], memory: &dyn Memory) {
        let (point, read) = (placed.point, |at: Region| memory.read(at.base, at.bytes() as usize).map(word));
        match link {
            Link::Records { event } => placed.leaves = Mark::Event(event, self.start_of(placed).with(point, None)),
            Link::WaitsFor { event } => {
                let own = earlier.iter().rev().find_map(|before| match &before.leaves {
                    Mark::Event(recorded, clock) if *recorded == event => Some(clock),
                    _ => None,
                });
                own.or(self.events.get(&event)).into_iter().for_each(|clock| placed.awaits.join(clock));
            }
            Link::Writes { word, value } => {
                let write = Write { point, value, found: read(word), clock: self.start_of(placed).with(point, None) };
                placed.leaves = Mark::Value(word.base, Box::new(write));
            }
            Link::Expects { word, condition } => match self.values.release(word.base, &condition, &self.finished) {
                Release::By(clock) => placed.awaits.join(clock),
                Release::Later { stale } if !read(word).is_some_and(|found| condition.is_met_by(found)) => {
                    placed.leaves = Mark::Gate(Box::new(Gate { point, address: word.base, condition, stale }))
                }
                Release::Later { .. } | Release::Unknown => {}
            },
        }
    }

    /// What has finished when work starts that has just been placed.
    pub fn start_of(&self, placed: &Placed) -> Clock {
        let mut clock = self.queues[placed.point.lane.0].clock.clone();
        clock.join(&placed.awaits);
        clock
    }

    /// The call has succeeded. Its work must be committed in the order in which it was placed.
    #[inline]
    pub fn commit(&mut self, placed: &mut Placed, now: Tick) {
        placed.point.returned = now;
        let (point, clock) = (placed.point, &mut self.queues[placed.point.lane.0].clock);
        let was_overlapped = (point.entered + 1..now).contains(&clock.tick(point.lane));
        let stamped = |mut clock: Clock| {
            clock.stamp(&point, was_overlapped);
            clock
        };
        clock.advance(point.lane, now);
        clock.join(&stamped(std::mem::take(&mut placed.awaits)));
        if let Some(launch) = &mut placed.launch {
            launch.waits.iter().for_each(|(awaited, _)| clock.join(awaited));
            launch.host_nodes.iter_mut().for_each(|node| node.start.stamp(&point, was_overlapped));
            self.events.extend(launch.records.drain(..).map(|(event, clock)| (event, stamped(clock))));
        }
        match std::mem::replace(&mut placed.leaves, Mark::None) {
            Mark::None => {}
            Mark::Event(event, clock) => _ = self.events.insert(event, stamped(clock)),
            Mark::Overwrites(range) => self.values.forget(range),
            Mark::Gate(gate) => self.values.add_gate(Gate { point, ..*gate }, &self.finished),
            Mark::Value(address, write) => {
                let clock = stamped(write.clock);
                for gate in
                    self.values.add_write(address, Write { point, clock: clock.clone(), ..*write }, &self.finished)
                {
                    let clocks = self.queues.iter_mut().map(|queue| &mut queue.clock).chain(self.events.values_mut());
                    clocks.filter(|later| later.covers(&gate)).for_each(|later| later.join(&clock));
                }
            }
        }
    }

    /// Follows the end of the streams and events of a call that has succeeded, after any wait of the call's.
    pub fn follow(&mut self, steps: &[Step]) {
        for step in steps {
            match step.action {
                Action::DestroysStream => self.retire(step.stream),
                // A reset of the device destroys streams too.
                Action::CreatesStream { stream: handle, .. } => self.retire(Stream::Created { handle }),
                Action::DestroysEvent { event } => _ = self.events.remove(&event),
                _ => {}
            }
        }
    }

    /// The work in a scope, as it is now.
    pub fn work_in(&self, scope: Scope, streams: &Streams) -> Clock {
        if let Scope::Event(event) = scope {
            return self.events.get(&event).cloned().unwrap_or_default();
        }
        let mut clock = Clock::default();
        self.queues.iter().filter(|queue| queue.is_in(scope, streams)).for_each(|queue| clock.join(&queue.clock));
        clock
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane> + Clone + use<MAX_LANES> {
        (0..self.queues.len()).map(Lane)
    }

    /// The lane's work so far, and all that this comes after.
    #[inline]
    pub fn work_on(&self, lane: Lane) -> &Clock {
        &self.queues[lane.0].clock
    }

    /// The program has learnt that this work has finished: by a wait, by a host function's run, or by polling memory.
    pub fn finish(&mut self, clock: &Clock) {
        self.finished.join(clock);
    }

    #[inline]
    pub fn finished(&self) -> &Clock {
        &self.finished
    }

    /// Whether the work waits for a value that no call has written yet, so that later calls may well come before it.
    pub fn is_held_up(&self, point: &Point) -> bool {
        let holds_up = |gate: &Point| {
            gate.returned < point.entered && self.work_on(point.lane).covers(gate) && !self.finished.covers(gate)
        };
        self.values.gates.iter().any(|gate| holds_up(&gate.point))
    }

    fn retire(&mut self, stream: Stream) {
        self.lanes.remove(&stream).into_iter().for_each(|lane| self.queues[lane.0].stream = None);
    }

    #[inline]
    fn lane_of(&mut self, stream: Stream, streams: &Streams) -> Lane {
        self.lanes.get(&stream).copied().unwrap_or_else(|| self.open_lane(stream, streams))
    }

    fn open_lane(&mut self, stream: Stream, streams: &Streams) -> Lane {
        let (count, lanes) = (self.queues.len(), self.lanes());
        let last_use = |lane: &Lane| self.work_on(*lane).tick(*lane).max(self.queues[lane.0].last_placed);
        let is_free = |lane: &Lane| {
            (self.queues[lane.0].stream.is_none() || count >= MANY_LANES) && last_use(lane) <= self.finished.tick(*lane)
        };
        let oldest = || lanes.clone().min_by_key(last_use).filter(|_| count == MAX_LANES);
        let lane = lanes.clone().find(is_free).or_else(oldest).unwrap_or(Lane(count));
        let (device, is_blocking) = (streams.device_of(stream), streams.is_blocking(stream));
        let queue = Queue { stream: Some(stream), device, is_blocking, clock: Clock::default(), last_placed: 0 };
        if let Some(taken) = self.queues.get_mut(lane.0) {
            let old = std::mem::replace(taken, queue);
            self.finished.join(&old.clock);
            old.stream.into_iter().for_each(|old| _ = self.lanes.remove(&old));
        } else {
            self.queues.push(queue);
        }
        self.lanes.insert(stream, lane);
        lane
    }
}

impl Queue {
    #[inline]
    fn is_in(&self, scope: Scope, streams: &Streams) -> bool {
        self.stream.map_or(scope == Scope::Device(self.device), |stream| scope.includes(stream, streams))
    }
}
