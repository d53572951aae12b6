//! Which work made NaNs, which passed them on, and which of them are known to be real.

use super::numbers::Nans;
use crate::controller::report::Culprit;
use crate::protocol::difference::Difference;
use std::collections::BTreeMap;
use std::ops::Range;

/// Work after which a buffer held new NaNs.
#[derive(Clone, Debug)]
pub struct Event {
    pub culprit: Culprit,
    /// `None` for work that is not to be named: a copy, or a kernel that the user has left out.
    pub difference: Option<Difference>,
    /// The events whose NaNs it was handed.
    pub parents: Vec<usize>,
    /// The trace gives the type, or the NaNs have led to some that count.
    pub counts: bool,
}

/// A buffer with NaNs.
#[derive(Clone)]
pub struct Carrier {
    pub nans: Nans,
    pub event: usize,
}

#[derive(Default)]
pub struct Lineage {
    pub events: Vec<Event>,
    /// By their buffers' starts. Each reaches as far as its NaNs, and no two overlap.
    carriers: BTreeMap<u64, Carrier>,
    /// The first event that counts and can be named.
    pub first: Option<usize>,
}

impl Lineage {
    pub fn add(&mut self, event: Event) -> usize {
        self.events.push(event);
        self.events.len() - 1
    }

    /// An event counts, and so do all that led to it.
    pub fn confirm(&mut self, event: usize) {
        let mut waiting = vec![event];
        while let Some(index) = waiting.pop() {
            let event = &mut self.events[index];
            if !std::mem::replace(&mut event.counts, true) {
                waiting.extend(&event.parents);
                self.first = self.first.into_iter().chain(event.difference.is_some().then_some(index)).min();
            }
        }
    }

    /// Each with its buffer's start.
    pub fn overlapping(&self, range: Range<u64>) -> Vec<(u64, Carrier)> {
        let earlier = self.carriers.range(..range.end).rev();
        earlier.take_while(|(_, it)| it.nans.addresses.end > range.start).map(|(at, it)| (*at, it.clone())).collect()
    }

    pub fn carry(&mut self, start: u64, carrier: Carrier) {
        for (old, _) in self.overlapping(start..carrier.nans.addresses.end) {
            self.forget(old);
        }
        self.carriers.insert(start, carrier);
    }

    pub fn forget(&mut self, start: u64) {
        self.carriers.remove(&start);
    }
}
