//! Queued work that touches host memory, until a wait proves that it has finished.

use super::shadow::Shadow;
use hiptape_formats::ranges::Ranges;
use hiptape_state::order::{Clock, HostNode, Point, Tick};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Where a piece of work stands in the order.
#[derive(Clone)]
pub struct Origin {
    pub point: Point,
    /// What it comes after, if it was queued while there was a gate.
    pub start: Option<Arc<Clock>>,
}

/// A copy or fill into host memory that is not watched.
pub struct Write {
    pub origin: Origin,
    pub range: Range<u64>,
    /// False where it only moves the CPU's own bytes, which would prove nothing.
    pub from_gpu: bool,
    /// What it found there, if it writes one word and nothing else was about to.
    pub found: Option<u64>,
}

pub enum Work {
    /// A host function, or a wait for a value. The CPU may yet fill the sources of what follows it.
    Gate(Option<Box<HostFunction>>),
    /// The source of a copy behind a gate.
    Source(Source),
}

pub struct Source {
    pub shadow: Shadow,
    /// What has been seen to change in it, since a host function ahead of it last ended.
    pub changed: Ranges,
}

#[derive(Clone)]
pub struct HostFunction {
    pub id: u64,
    /// What has finished when it runs.
    pub start: Clock,
    pub node: Option<HostNode>,
}

#[derive(Default)]
pub struct Outstanding {
    pub work: Vec<(Origin, Work)>,
    /// Work that can write to watched memory: to the range that starts here, or to any.
    writers: BTreeMap<Option<u64>, Vec<Origin>>,
    /// Those among them whose calls have not returned.
    open_writers: Vec<(Tick, Option<u64>)>,
    /// By start and a serial number.
    writes: BTreeMap<(u64, u64), Write>,
    longest_write: u64,
    serial: u64,
    /// The host functions that are running. What comes after them has not started.
    running: Vec<(Point, HostFunction)>,
}

impl Outstanding {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.work.is_empty() && self.writers.is_empty() && self.writes.is_empty()
    }

    pub fn has_gate(&self) -> bool {
        self.work.iter().any(|(_, work)| matches!(work, Work::Gate(_)))
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.writes.values()
    }

    pub fn sources(&mut self) -> impl Iterator<Item = &mut Source> {
        self.work.iter_mut().filter_map(|(_, work)| if let Work::Source(source) = work { Some(source) } else { None })
    }

    /// What has changed in the sources of copies that a running host function holds back.
    pub fn take_held_back_changes(&mut self) -> Ranges {
        let (mut work, mut changed) = (std::mem::take(&mut self.work), Ranges::default());
        for (_, work) in work.iter_mut().filter(|(origin, _)| self.is_held_back(origin)) {
            if let Work::Source(source) = work {
                changed.extend(std::mem::take(&mut source.changed).iter());
            }
        }
        self.work = work;
        changed
    }

    /// A host function's next run, with its place in [`Self::work`].
    fn gate_of(&self, id: u64) -> Option<(usize, &HostFunction)> {
        self.work.iter().enumerate().find_map(|(index, (_, work))| match work {
            Work::Gate(Some(function)) if function.id == id => Some((index, &**function)),
            _ => None,
        })
    }

    /// A host function has begun. Returns what it comes after.
    pub fn reach_gate(&mut self, id: u64) -> Option<Clock> {
        let (index, function) = self.gate_of(id)?;
        let running = (self.work[index].0.point, function.clone());
        Some(self.running.push_mut(running).1.start.clone())
    }

    /// A host function has returned.
    pub fn pass_gate(&mut self, id: u64) {
        self.running.retain(|(_, function)| function.id != id);
        if let Some((index, _)) = self.gate_of(id) {
            self.work.remove(index);
        }
        if !self.has_gate() {
            self.work.retain(|(_, work)| !matches!(work, Work::Source(_)));
        }
    }

    /// Whether any work that can write to watched memory may be running.
    pub fn has_writer(&self) -> bool {
        self.writers.values().flatten().any(|origin| !self.is_held_back(origin))
    }

    /// The same for the range that starts here.
    pub fn has_writer_of(&self, start: u64) -> bool {
        let mut writers = [None, Some(start)].into_iter().filter_map(|given| self.writers.get(&given)).flatten();
        writers.any(|origin| !self.is_held_back(origin))
    }

    /// Changes whenever anything is added.
    pub fn version(&self) -> (u64, usize) {
        (self.serial, self.work.len())
    }

    pub fn is_held_back(&self, Origin { point, start }: &Origin) -> bool {
        self.running.iter().any(|(gate, function)| match function.node.as_ref().zip(point.node) {
            Some((host_node, node)) if gate.entered == point.entered => host_node.precedes(node),
            _ => start.as_ref().is_some_and(|start| start.covers(gate)),
        })
    }

    pub fn add_writer(&mut self, mut origin: Origin, given: Option<u64>) {
        let (has_gate, new) = (self.has_gate(), origin.point);
        let writers = self.writers.entry(given).or_default();
        // It finishes after an equal one on its lane, which then matters only to a host function between the two.
        let is_equal = |old: &mut Origin| {
            old.point.lane == new.lane && (old.point.returned < new.entered || old.point.entered == new.entered)
        };
        // Of two nodes of one launch, either may be the last.
        if !has_gate && writers.extract_if(.., is_equal).filter(|old| old.point.entered == new.entered).count() > 0 {
            origin.point.node = None;
        }
        writers.push(origin);
        self.open_writers.extend((new.returned == Tick::MAX).then_some((new.entered, given)));
        self.serial += 1;
    }

    /// Returns its key.
    pub fn add_write(&mut self, write: Write) -> (u64, u64) {
        // Without a host function between them, no call tells the program of an earlier write to the same bytes.
        if !self.has_gate() {
            let (same_start, new) = ((write.range.start, 0)..(write.range.start + 1, 0), write.origin.point);
            let is_replaced = |old: &Write| {
                old.range == write.range && old.origin.point.lane == new.lane && old.origin.point.returned < new.entered
            };
            self.writes.extract_if(same_start, |_, old| is_replaced(old)).for_each(drop);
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

    pub fn writes_into(&self, range: &Range<u64>) -> impl Iterator<Item = &Write> {
        self.writes.range(self.near(range)).map(|(_, write)| write).filter(|write| write.range.end > range.start)
    }

    /// The parts of `range` that the GPU is not writing, and will not write before a running host function has returned.
    pub fn at_rest(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let writes = self.writes_into(&range).filter(|write| !self.is_held_back(&write.origin));
        writes.map(|write| write.range.clone()).collect::<Ranges>().outside(range.clone())
    }

    pub fn take_writes_into(&mut self, range: &Range<u64>, picks: impl Fn(&Write) -> bool) -> Vec<Write> {
        self.writes
            .extract_if(self.near(range), |_, write| write.range.end > range.start && picks(write))
            .map(|(_, write)| write)
            .collect()
    }

    /// Notes that the call that entered at `entered` has returned.
    pub fn returned(&mut self, entered: Tick, write_keys: &[(u64, u64)], now: Tick) {
        let work = self.work.iter_mut().map(|(origin, _)| &mut origin.point);
        let points = work.chain(self.running.iter_mut().map(|(point, _)| point));
        points.filter(|point| point.entered == entered).for_each(|point| point.returned = now);
        for (_, given) in self.open_writers.extract_if(.., |(open, _)| *open == entered) {
            let writers = self.writers.get_mut(&given).into_iter().flatten();
            writers.filter(|origin| origin.point.entered == entered).for_each(|origin| origin.point.returned = now);
        }
        write_keys.iter().for_each(|key| _ = self.writes.get_mut(key).map(|write| write.origin.point.returned = now));
    }

    /// Drops all that has finished, and returns the writes among it.
    pub fn finish(&mut self, has_finished: impl Fn(&Point) -> bool) -> Vec<Write> {
        self.work.retain(|(origin, _)| !has_finished(&origin.point));
        self.writers.retain(|_, writers| {
            writers.retain(|origin| !has_finished(&origin.point));
            !writers.is_empty()
        });
        self.writes.extract_if(.., |_, write| has_finished(&write.origin.point)).map(|(_, write)| write).collect()
    }
}
