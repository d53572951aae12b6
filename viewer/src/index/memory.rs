//! Memory in use over time, for each device and for pinned host memory.

use hiptape_analysis::follow::{Change, Ending, Seen};
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::ids::ProcessId;
use hiptape_state::Allocation;
use std::collections::BTreeMap;
use std::ops::Range;

const MAX_POINTS: usize = 1 << 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Residence {
    Device(u32),
    Host,
}

impl Residence {
    /// `None` for what only names memory that is counted elsewhere.
    pub fn of(allocation: &Allocation) -> Option<Self> {
        match allocation.kind {
            MemoryKind::Device | MemoryKind::Pool | MemoryKind::Managed => Some(Self::Device(allocation.device)),
            MemoryKind::Pinned | MemoryKind::Registered => Some(Self::Host),
            _ => None,
        }
    }
}

/// One change, or a fold of several.
#[derive(Clone, Copy, Debug)]
struct UsageSample {
    time_ns: u64,
    highest: u64,
    last: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    points: Vec<UsageSample>,
    grain_ns: u64,
    pub peak: u64,
    pub peak_ns: u64,
}

impl Usage {
    /// The most that was in use during a time.
    pub fn highest(&self, time: &Range<u64>) -> u64 {
        let first = self.points.partition_point(|point| point.time_ns <= time.start);
        let within = self.points[first..].iter().take_while(|point| point.time_ns < time.end);
        let is_open = |point: &UsageSample| time.start - point.time_ns < self.grain_ns;
        let before =
            self.points[..first].last().map_or(0, |point| if is_open(point) { point.highest } else { point.last });
        within.map(|point| point.highest).fold(before, u64::max)
    }

    fn change(&mut self, time_ns: u64, change: impl FnOnce(u64) -> u64) {
        let bytes = change(self.points.last().map_or(0, |point| point.last));
        if bytes > self.peak {
            (self.peak, self.peak_ns) = (bytes, time_ns);
        }
        self.push(UsageSample { time_ns, highest: bytes, last: bytes });
        while self.points.len() > MAX_POINTS {
            self.grain_ns = self.grain_ns.saturating_mul(2).max(1000);
            std::mem::take(&mut self.points).into_iter().for_each(|point| self.push(point));
        }
    }

    fn push(&mut self, point: UsageSample) {
        match self.points.last_mut() {
            Some(last) if point.time_ns.saturating_sub(last.time_ns) <= self.grain_ns => {
                (last.highest, last.last) = (last.highest.max(point.highest), point.last);
            }
            _ => self.points.push(point),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Memory(pub BTreeMap<(ProcessId, Residence), Usage>);

impl Memory {
    pub(super) fn add(&mut self, seen: &Seen) {
        let mut change = |place, size, grows: bool| {
            let usage = self.0.entry((seen.process_id, place)).or_default();
            usage.change(seen.call.start_ns, |bytes| {
                if grows { bytes.saturating_add(size) } else { bytes.saturating_sub(size) }
            });
        };
        for changed in seen.changes {
            let (Change::Allocated(allocation) | Change::Freed(allocation)) = changed;
            if let Some(place) = Residence::of(allocation) {
                change(place, allocation.size, matches!(changed, Change::Allocated(_)));
            }
        }
        for step in seen.steps.iter().filter(|_| seen.ending == Ending::Succeeded) {
            if let Action::Maps { size, .. } | Action::Unmaps { size, .. } = step.action {
                let device = seen.process.state.streams.device_of(step.stream);
                change(Residence::Device(device), size, matches!(step.action, Action::Maps { .. }));
            }
        }
    }
}
