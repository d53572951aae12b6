//! Queued work that touches host memory, until a wait proves that it has finished.

use super::order::{Frontier, Lane, Tick};
use super::shadow::Shadow;
use hiptape_formats::ranges::Ranges;
use std::collections::BTreeMap;
use std::ops::Range;

/// The call that queued a piece of work.
#[derive(Clone, Copy)]
pub struct Origin {
    pub lane: Lane,
    pub entered: Tick,
    /// `Tick::MAX` until it has: no wait can vouch for it before.
    pub returned: Tick,
}

/// A copy or fill into host memory that is not watched.
pub struct Write {
    pub origin: Origin,
    pub range: Range<u64>,
    /// False where it only moves the CPU's own bytes, which would prove nothing.
    pub from_gpu: bool,
    /// The host nodes of its own graph launch that wait for it.
    pub before: Vec<u64>,
}

pub enum Work {
    /// It can write to watched memory: to the range that starts here, or to any.
    Writer { given: Option<u64> },
    /// A host function, or a wait for a value. The CPU may yet fill the sources of what follows it.
    Gate { host_function: Option<u64>, after: Frontier, is_alone: bool },
    /// The source of a copy behind a gate.
    Source(Shadow),
}

pub struct Running {
    pub id: u64,
    pub origin: Origin,
    /// False in a graph with branches, whose other work can run beside it.
    pub is_alone: bool,
}

#[derive(Default)]
pub struct Outstanding {
    pub work: Vec<(Origin, Work)>,
    /// By start and a serial number.
    writes: BTreeMap<(u64, u64), Write>,
    longest_write: u64,
    serial: u64,
    /// The host functions that are running. Later work on their lanes has not started.
    pub running: Vec<Running>,
}

impl Outstanding {
    pub fn is_empty(&self) -> bool {
        self.work.is_empty() && self.writes.is_empty()
    }

    pub fn has_gate(&self) -> bool {
        self.work.iter().any(|(_, work)| matches!(work, Work::Gate { .. }))
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.writes.values()
    }

    pub fn sources(&mut self) -> impl Iterator<Item = &mut Shadow> {
        self.work.iter_mut().filter_map(|(_, work)| if let Work::Source(shadow) = work { Some(shadow) } else { None })
    }

    /// A host function has returned.
    pub fn pass_gate(&mut self, id: u64) {
        self.running.retain(|running| running.id != id);
        if let Some(index) = self.gate_of(id) {
            self.work.remove(index);
        }
        if !self.has_gate() {
            self.work.retain(|(_, work)| !matches!(work, Work::Source(_)));
        }
    }

    /// Where a host function's next run is in [`Self::work`].
    pub fn gate_of(&self, id: u64) -> Option<usize> {
        self.work
            .iter()
            .position(|(_, work)| matches!(work, Work::Gate { host_function, .. } if *host_function == Some(id)))
    }

    /// The watched memory that was given to each piece of work that may be running.
    pub fn writers(&self) -> impl Iterator<Item = Option<u64>> {
        self.work.iter().filter_map(|(origin, work)| match work {
            Work::Writer { given } if !self.is_held_back(origin) => Some(*given),
            _ => None,
        })
    }

    fn is_held_back(&self, origin: &Origin) -> bool {
        self.running.iter().any(|Running { origin: gate, is_alone, .. }| {
            gate.lane == origin.lane && (gate.entered < origin.entered || gate.entered == origin.entered && *is_alone)
        })
    }

    pub fn add_writer(&mut self, origin: Origin, given: Option<u64>) {
        // It finishes after an equal one on its lane, which then matters only to a host function between the two.
        if !self.has_gate() {
            let is_equal = |old: &Origin, work: &Work| {
                old.lane == origin.lane && matches!(work, Work::Writer { given: old } if *old == given)
            };
            self.work.retain(|(old, work)| !is_equal(old, work));
        }
        self.work.push((origin, Work::Writer { given }));
    }

    /// Returns its key.
    pub fn add_write(&mut self, write: Write) -> (u64, u64) {
        // The program can never rely on an earlier write to the same bytes, unless a host function comes between.
        if !self.has_gate() {
            let same_start = (write.range.start, 0)..(write.range.start + 1, 0);
            self.writes
                .extract_if(same_start, |_, old| old.range == write.range && old.origin.lane == write.origin.lane)
                .count();
        }
        self.serial += 1;
        self.longest_write = self.longest_write.max(write.range.end - write.range.start);
        let key = (write.range.start, self.serial);
        self.writes.insert(key, write);
        key
    }

    fn near(&self, range: &Range<u64>) -> Range<(u64, u64)> {
        (range.start.saturating_sub(self.longest_write), 0)..(range.end, 0)
    }

    /// The parts of `range` that the GPU is not writing, and will not write before a running host function has returned.
    pub fn at_rest(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let writes = self
            .writes
            .range(self.near(&range))
            .map(|(_, write)| write)
            .filter(|write| !self.is_held_back(&write.origin));
        writes.map(|write| write.range.clone()).collect::<Ranges>().outside(range)
    }

    pub fn take_writes_into(&mut self, range: &Range<u64>) -> Vec<Write> {
        self.writes
            .extract_if(self.near(range), |_, write| write.range.end > range.start)
            .map(|(_, write)| write)
            .collect()
    }

    pub fn take_write(&mut self, key: (u64, u64)) -> Option<Write> {
        self.writes.remove(&key)
    }

    /// Notes that the call that entered at `entered` has returned.
    pub fn returned(&mut self, entered: Tick, write_keys: &[(u64, u64)], now: Tick) {
        self.work
            .iter_mut()
            .filter(|(origin, _)| origin.entered == entered)
            .for_each(|(origin, _)| origin.returned = now);
        write_keys.iter().for_each(|key| _ = self.writes.get_mut(key).map(|write| write.origin.returned = now));
    }

    /// Drops all that `frontier` covers. Returns the writes among it, and any that `also` picks.
    pub fn finish(&mut self, frontier: &Frontier, also: impl Fn(&Write) -> bool) -> Vec<Write> {
        let is_covered = |origin: &Origin| frontier.covers(origin.lane, origin.returned);
        self.work.retain(|(origin, _)| !is_covered(origin));
        self.writes
            .extract_if(.., |_, write| is_covered(&write.origin) || also(write))
            .map(|(_, write)| write)
            .collect()
    }
}
