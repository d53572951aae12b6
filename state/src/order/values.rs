//! Streams that order each other through a word of memory: one writes a value, and another waits for it.

use super::clock::{Clock, Point};
use hiptape_formats::api::Condition;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// With more words than this, all are forgotten. Each remembers this many writes, and the process as many waits.
const MAX_WORDS: usize = 1 << 12;
const MAX_KEPT: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Write {
    pub point: Point,
    pub value: u64,
    /// What the word held as the call began, where that is known.
    pub found: Option<u64>,
    /// What has finished once the value is there.
    pub clock: Clock,
}

/// A wait for a value that no call has written yet.
#[derive(Clone, Debug)]
pub(super) struct Gate {
    pub point: Point,
    pub address: u64,
    pub condition: Condition,
    /// A finished write of this value would meet the condition, unless the CPU has reset the word since.
    pub stale: Option<u64>,
}

pub(super) enum Release<'a> {
    By(&'a Clock),
    /// By a write that is yet to be queued, or by none that the calls show.
    Later {
        stale: Option<u64>,
    },
    /// By one of several writes, or by none.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Values {
    words: BTreeMap<u64, VecDeque<Write>>,
    pub gates: VecDeque<Gate>,
}

impl Write {
    /// Whether a stream that waits for the condition goes on because of this write.
    fn releases(&self, condition: &Condition) -> bool {
        condition.is_met_by(self.value) && !self.found.is_some_and(|found| condition.is_met_by(found))
    }
}

impl Values {
    /// What ends a wait that is queued now: the first of the last writes that all meet its condition.
    pub fn release(&self, address: u64, condition: &Condition, finished: &Clock) -> Release<'_> {
        let writes = self.words.get(&address).into_iter().flatten().rev();
        let meeting: Vec<_> = writes.take_while(|write| condition.is_met_by(write.value)).collect();
        match meeting.split_last() {
            None => Release::Later { stale: None },
            Some((first, _)) if finished.covers(&first.point) => Release::Later { stale: Some(first.value) },
            Some((first, later))
                if first.releases(condition) && later.iter().all(|write| write.clock.covers(&first.point)) =>
            {
                Release::By(&first.clock)
            }
            Some(_) => Release::Unknown,
        }
    }

    pub fn add_gate(&mut self, gate: Gate, finished: &Clock) {
        self.gates.retain(|gate| !finished.covers(&gate.point));
        self.gates.truncate(MAX_KEPT - 1);
        self.gates.push_front(gate);
    }

    /// Returns the waits that it ends.
    pub fn add_write(&mut self, address: u64, write: Write, finished: &Clock) -> Vec<Point> {
        let mut released = Vec::new();
        self.gates.retain(|gate| {
            let is_open = finished.covers(&gate.point) || write.clock.covers(&gate.point);
            let releases = gate.address == address
                && write.releases(&gate.condition)
                && gate.stale.is_none_or(|stale| stale == write.value);
            released.extend((releases && !is_open).then_some(gate.point));
            !releases || is_open
        });
        if self.words.len() >= MAX_WORDS {
            self.words.clear();
        }
        let writes = self.words.entry(address).or_default();
        // A value is written again only after the word was reset.
        if writes.back().is_some_and(|last| last.value == write.value && finished.covers(&last.point)) {
            writes.clear();
        }
        if writes.len() == MAX_KEPT {
            // The oldest stays, so that no later one passes for the first.
            writes.remove(1);
        }
        writes.push_back(write);
        released
    }

    /// Something else writes to these bytes.
    #[inline]
    pub fn forget(&mut self, range: Range<u64>) {
        if !self.words.is_empty() {
            self.words.extract_if(range, |_, _| true).for_each(drop);
        }
    }
}
