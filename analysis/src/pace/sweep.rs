//! Puts one process's work into the order in which it started, and finds the gaps in which no GPU had any.

use super::places::Places;
use super::queueing::{Piece, Queueing};
use super::shares::Busy;
use crate::follow::Seen;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// HIP's queues hold fewer pieces of work. Beyond this, the earliest is taken to have started.
const MAX_WAITING: usize = 1 << 16;

pub(super) struct Ran<'a> {
    pub piece: &'a Piece,
    pub places: &'a Places,
    /// Of all work before it.
    pub busy: &'a Busy,
    /// For how long the GPUs had been idle. 0 for the first work.
    pub gap_ns: u64,
}

#[derive(Clone, Default)]
pub(super) struct Sweep {
    queueing: Queueing,
    /// Each one's start, its rank in the order of queueing, and its slot.
    waiting: BinaryHeap<Reverse<(u64, u64, usize)>>,
    slots: Vec<Piece>,
    free_slots: Vec<usize>,
    queued: u64,
    busy: Busy,
}

impl Sweep {
    pub fn places(&self) -> &Places {
        &self.queueing.places
    }

    pub fn busy(&self) -> &Busy {
        &self.busy
    }

    #[inline]
    pub fn add(&mut self, seen: &Seen, visit: impl FnMut(&Ran)) {
        self.queueing.add(seen, |piece| {
            let slot = self.free_slots.pop().unwrap_or(self.slots.len());
            self.queued += 1;
            self.waiting.push(Reverse((piece.time.start, self.queued, slot)));
            match self.slots.get_mut(slot) {
                Some(free) => *free = piece,
                None => self.slots.push(piece),
            }
        });
        // No later call's work can start before this call did.
        if !seen.work.is_empty() {
            self.settle(seen.call.start_ns, visit);
        }
    }

    pub fn finish(&mut self, visit: impl FnMut(&Ran)) {
        self.settle(u64::MAX, visit);
    }

    #[inline]
    fn settle(&mut self, until_ns: u64, mut visit: impl FnMut(&Ran)) {
        while let Some(&Reverse((start_ns, _, slot))) = self.waiting.peek()
            && (start_ns <= until_ns || self.waiting.len() > MAX_WAITING)
        {
            self.waiting.pop();
            let (piece, ended_ns) = (&self.slots[slot], self.busy.until_ns());
            let gap_ns = if ended_ns == 0 { 0 } else { start_ns.saturating_sub(ended_ns) };
            visit(&Ran { piece, places: &self.queueing.places, busy: &self.busy, gap_ns });
            self.busy.add(piece.activity, &piece.time);
            self.free_slots.push(slot);
        }
    }
}
