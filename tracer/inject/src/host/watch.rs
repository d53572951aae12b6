//! Host memory that kernels can reach. No call says when it changes, so it is compared at each launch and wait.

use super::outstanding::{Origin, Outstanding};
use super::shadow::{FINE, Shadow};
use crate::live::Live;
use crate::outbox::{Outbox, Payload};
use hiptape_formats::code::KernelArg;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::Content;
use hiptape_state::{Allocations, pointers};
use std::collections::BTreeMap;
use std::ops::Range;

struct Watched {
    shadow: Shadow,
    /// Its address lies in memory, so any kernel may have it.
    escaped: bool,
    /// The GPU may have written to it since it last settled.
    unsettled: bool,
    /// The targets of copies that were on their way when it was first watched. A replay may find other bytes there until
    /// those have arrived, so they are sent only then.
    unsent: Vec<(Origin, Range<u64>)>,
}

#[derive(Default)]
pub struct Watch {
    watched: BTreeMap<u64, Watched>,
    /// From the lowest to the highest address of any shared allocation, which most words in a buffer lie outside.
    bounds: Range<u64>,
}

/// What the watch needs from the call that it serves.
pub struct Scene<'a> {
    pub allocations: &'a Allocations,
    pub outstanding: &'a mut Outstanding,
    pub live: &'a Live,
    pub outbox: &'a mut Outbox,
}

impl Watch {
    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    /// The start of the watched memory that holds an address.
    pub fn find(&self, address: u64) -> Option<u64> {
        self.watched
            .range(..=address)
            .next_back()
            .filter(|(_, found)| found.shadow.range().contains(&address))
            .map(|(start, _)| *start)
    }

    pub fn note_shared(&mut self, range: Range<u64>) {
        self.bounds = if self.bounds.is_empty() {
            range
        } else {
            self.bounds.start.min(range.start)..self.bounds.end.max(range.end)
        };
    }

    /// The shared allocations that the whole words in `bytes`, which lie at `address`, point into.
    fn pointers_in(&self, address: u64, bytes: &[u8], allocations: &Allocations) -> Vec<Range<u64>> {
        self.pointed_at(pointers::aligned(address, bytes), allocations, |_, _| true)
    }

    /// The same for a kernel's arguments, which can be packed. Two numbers side by side spell some address now and then,
    /// as a float and a loop counter will, so they count only if they spell an allocation's very start.
    pub fn pointers_in_arguments(
        &self,
        bytes: &[u8],
        layout: &[KernelArg],
        allocations: &Allocations,
    ) -> Vec<Range<u64>> {
        let is_one_argument =
            |at: usize| layout.iter().any(|arg| arg.range().contains(&at) && arg.range().contains(&(at + 7)));
        self.pointed_at(pointers::packed(bytes), allocations, |at, is_start| {
            is_start || layout.is_empty() || is_one_argument(at)
        })
    }

    /// Whether there is any host memory that a pointer could lead to.
    #[inline]
    pub fn has_candidates(&self) -> bool {
        !self.bounds.is_empty()
    }

    /// `counts` is given a pointer's offset, and whether it points at its allocation's start.
    fn pointed_at(
        &self,
        words: impl Iterator<Item = (usize, u64)>,
        allocations: &Allocations,
        counts: impl Fn(usize, bool) -> bool,
    ) -> Vec<Range<u64>> {
        if !self.has_candidates() {
            return Vec::new();
        }
        let target = |(at, address)| {
            allocations.shared_near(address).filter(|range| counts(at, range.start == address)).collect::<Vec<_>>()
        };
        let mut found: Vec<_> = words.filter(|(_, address)| self.bounds.contains(address)).flat_map(target).collect();
        found.sort_by_key(|range| range.start);
        found.dedup();
        found
    }

    /// Watches all that `bytes`, which lie at `address`, point into.
    pub fn follow_pointers(&mut self, address: u64, bytes: &[u8], scene: &mut Scene) {
        let found = self.pointers_in(address, bytes, scene.allocations);
        self.expose(found, true, scene);
    }

    /// Watches these ranges, and all that they point into.
    pub fn expose(&mut self, ranges: Vec<Range<u64>>, escaped: bool, scene: &mut Scene) {
        let mut queue: Vec<_> = ranges.into_iter().map(|range| (range, escaped)).collect();
        while let Some((range, escaped)) = queue.pop() {
            if let Some(watched) = self.watched.get_mut(&range.start) {
                watched.escaped |= escaped;
            } else if let Some(shadow) = Shadow::of(&range, scene.live) {
                queue.extend(
                    self.pointers_in(range.start, &shadow.bytes, scene.allocations)
                        .into_iter()
                        .map(|range| (range, true)),
                );
                let unsent = announce(&shadow, scene);
                self.watched.insert(range.start, Watched { shadow, escaped, unsettled: !unsent.is_empty(), unsent });
            }
        }
    }

    /// Notes that queued work can write to the range that starts at `given`, or to any.
    pub fn unsettle(&mut self, given: Option<u64>) {
        self.watched.iter_mut().for_each(|(start, watched)| {
            watched.unsettled |= given.is_none_or(|given| given == *start) || watched.escaped
        });
    }

    pub fn forget(&mut self, start: u64) {
        self.watched.remove(&start);
    }

    /// Records every change. `was_busy` says that the GPU may have been writing at some time since the last look.
    /// With `is_unsure`, no wait that a replay can rely on has shown that work has finished, and the CPU may have changed
    /// its results. Returns the start of each range in which only a few words have changed.
    pub fn look(&mut self, was_busy: bool, is_unsure: bool, scene: &mut Scene) -> Vec<u64> {
        let (mut pointed_at, mut hardly_changed) = (Vec::new(), Vec::new());
        for start in self.watched.keys().copied().collect::<Vec<_>>() {
            let watched = self.watched.get_mut(&start).expect("listed above");
            let mut changed = watched.shadow.refresh(&watched.shadow.range(), scene.live);
            let is_given =
                scene.outstanding.writers().any(|given| watched.escaped || given.is_none_or(|given| given == start));
            if !watched.unsent.is_empty() {
                let unsent: Ranges = watched.unsent.iter().map(|(_, range)| range.clone()).collect();
                changed = changed.into_iter().flat_map(|range| unsent.outside(range)).collect();
                if !is_given {
                    let writes = watched.unsent.drain(..).filter(|(origin, _)| !scene.outstanding.is_held_back(origin));
                    let arrived: Ranges = writes.map(|(_, range)| range).collect();
                    // Copies behind a running host function have not begun, so their targets hold the CPU's bytes.
                    for range in unsent.iter().flat_map(|range| arrived.outside(range)) {
                        scene.outbox.buffer(range.start, watched.shadow.slice(&range), Payload::Upload);
                    }
                    changed.extend(arrived.iter());
                }
            }
            let was_busy = was_busy || watched.unsettled;
            let settles = !is_given && (watched.unsettled || was_busy && !changed.is_empty());
            if watched.unsettled && !changed.is_empty() {
                scene.outbox.blocks.push(start, Content::Given);
            }
            watched.unsettled &= !settles;
            for range in &changed {
                let bytes = self.watched[&start].shadow.slice(range);
                scene.outbox.buffer(range.start, bytes, if was_busy { Payload::Changed } else { Payload::Upload });
                pointed_at.extend(self.pointers_in(range.start, bytes, scene.allocations));
            }
            hardly_changed
                .extend(matches!(&changed[..], [only] if only.end - only.start <= FINE as u64).then_some(start));
            if settles && is_unsure {
                // Watching it anew keeps a difference from counting as the GPU's.
                announce(&self.watched[&start].shadow, scene);
            } else if settles {
                scene.outbox.blocks.push(start, Content::Settled);
            }
        }
        self.expose(pointed_at, true, scene);
        hardly_changed
    }

    pub fn has_changed(&self, live: &Live) -> bool {
        self.watched
            .values()
            .any(|Watched { shadow, .. }| live.range(&shadow.range()).is_some_and(|now| now != shadow.bytes))
    }
}

/// Sends newly watched memory. Copies that are on their way into it count as its first writers.
/// Returns their targets, which it leaves out.
fn announce(shadow: &Shadow, scene: &mut Scene) -> Vec<(Origin, Range<u64>)> {
    scene.outbox.blocks.push(shadow.start, Content::Watched(shadow.bytes.len() as u64));
    let writes = scene.outstanding.take_writes_into(&shadow.range(), |_| true);
    let within = |range: &Range<u64>| range.start.max(shadow.start)..range.end.min(shadow.range().end);
    let in_doubt: Ranges = writes.iter().map(|write| within(&write.range)).collect();
    for range in in_doubt.outside(shadow.range()) {
        scene.outbox.buffer(range.start, shadow.slice(&range), Payload::Upload);
    }
    writes.iter().for_each(|write| scene.outstanding.add_writer(write.origin.clone(), Some(shadow.start)));
    writes.into_iter().map(|write| (write.origin, within(&write.range))).collect()
}
