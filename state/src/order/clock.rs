//! Places in the order of a process's GPU work, and sets of them.

use hiptape_formats::ids::Seq;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Any count that grows with time, from 1.
pub type Tick = u64;

/// One stream's life. A later stream takes the lane over once its work has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane(pub(super) usize);

impl Lane {
    pub fn index(self) -> usize {
        self.0
    }
}

/// Nodes of a graph, by the calls that set them.
pub type NodeSet = Arc<FxHashSet<Seq>>;

/// A call's work, or one node of the graph that it launches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub lane: Lane,
    pub entered: Tick,
    /// `Tick::MAX` until the call has: another thread's later call can still overtake it.
    pub returned: Tick,
    pub node: Option<Seq>,
}

/// All of one call's work, or some of its nodes.
#[derive(Clone, Debug, PartialEq)]
struct Part {
    call: Point,
    nodes: Option<NodeSet>,
}

/// A set of work that holds all that its members come after.
#[derive(Clone, Debug, Default)]
pub struct Clock {
    /// For each lane, the work of all calls that had returned by this tick.
    ticks: Vec<Tick>,
    parts: Vec<Part>,
}

impl Clock {
    #[inline]
    pub fn tick(&self, lane: Lane) -> Tick {
        self.ticks.get(lane.0).copied().unwrap_or(0)
    }

    #[inline]
    pub fn covers(&self, point: &Point) -> bool {
        let holds = |Part { call, nodes }: &Part| {
            (call.lane, call.entered) == (point.lane, point.entered)
                && nodes.as_ref().is_none_or(|nodes| point.node.is_some_and(|node| nodes.contains(&node)))
        };
        point.returned <= self.tick(point.lane) || self.parts.iter().any(holds)
    }

    /// Whether it holds a call's work, or any node of that.
    pub fn covers_any_of(&self, call: &Point) -> bool {
        self.covers(call)
            || self.parts.iter().any(|part| (part.call.lane, part.call.entered) == (call.lane, call.entered))
    }

    #[inline]
    pub fn join(&mut self, other: &Self) {
        if self.ticks.len() < other.ticks.len() {
            self.ticks.resize(other.ticks.len(), 0);
        }
        self.ticks.iter_mut().zip(&other.ticks).for_each(|(own, other)| *own = (*own).max(*other));
        if !self.parts.is_empty() || !other.parts.is_empty() {
            self.join_parts(&other.parts);
        }
    }

    fn join_parts(&mut self, others: &[Part]) {
        let mut parts = std::mem::take(&mut self.parts);
        for other in others {
            if !parts.contains(other) {
                parts.push(other.clone());
            }
        }
        parts.retain(|part| part.call.returned > self.tick(part.call.lane));
        self.parts = parts;
    }

    #[inline]
    pub(super) fn advance(&mut self, lane: Lane, tick: Tick) {
        if self.ticks.len() <= lane.0 {
            self.ticks.resize(lane.0 + 1, 0);
        }
        self.ticks[lane.0] = tick.max(self.ticks[lane.0]);
    }

    /// With a call's work, or only with these of its nodes.
    pub fn with(mut self, call: Point, nodes: Option<NodeSet>) -> Self {
        self.parts.push(Part { call, nodes });
        self
    }

    /// Notes when a call that it holds a part of has returned. Unless `was_overlapped`, nothing else was queued on the
    /// call's lane meanwhile, and one tick says it all.
    #[inline]
    pub(super) fn stamp(&mut self, call: &Point, was_overlapped: bool) {
        let is_own = |part: &Part| (part.call.lane, part.call.entered) == (call.lane, call.entered);
        self.parts.iter_mut().filter(|part| is_own(part)).for_each(|part| part.call.returned = call.returned);
        if !was_overlapped && self.parts.iter().any(|part| is_own(part) && part.nodes.is_none()) {
            self.advance(call.lane, call.returned);
            self.join_parts(&[]);
        }
    }
}
