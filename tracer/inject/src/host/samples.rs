//! With a large BAR the CPU reads and writes device memory with no call, as PyTorch does to get a loss. So when a wait
//! returns, a few words are stored of what the last kernels were handed. Those, and the first words of new allocations,
//! are read again before the next work, to see whether the CPU has written there.

use crate::live::Live;
use crate::outbox::{Outbox, Payload};
use crate::window;
use hiptape_formats::api::{Action, Memory, MemoryKind, Wait};
use hiptape_formats::trace::{Content, Fact};
use hiptape_state::order::Point;
use hiptape_state::pointers;
use hiptape_state::{Allocations, State, Step};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::ops::Range;

pub const MAX_KERNELS: usize = 8;
/// Each is a read across the bus, of a microsecond or two.
const MAX_SAMPLES: usize = 16;
const SAMPLE_BYTES: usize = 32;
/// A new allocation that the CPU has written to is stored whole, up to this size. Reading across the bus is slow.
const MAX_WHOLE: u64 = 4 << 20;
const CPU_WRITES: &str =
    "the CPU wrote straight to device memory, through a large BAR, and a trace holds only some such writes";
/// With more copies unfinished, each counts as writing anywhere.
const MAX_COPIES: usize = 32;
/// Saves a search for each float or count in a kernel's arguments. Device memory lies far higher.
const LOWEST_ADDRESS: u64 = 1 << 32;

struct Sample {
    range: Range<u64>,
    bytes: [u8; SAMPLE_BYTES],
    /// The allocation that begins with it, if no work has been able to write to any of that.
    untouched: Option<Range<u64>>,
}

#[derive(Default)]
pub struct Samples {
    /// The devices that have a large BAR.
    devices: Vec<u32>,
    /// The arguments of the last kernels since the last samples, and spare buffers for more.
    kernels: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    /// Unfinished work, with where it writes. A kernel can write anywhere.
    writers: Vec<(Point, Option<Range<u64>>)>,
    /// The last samples, until work is queued that can change them.
    resting: Vec<Sample>,
    /// Allocations that another process can write to.
    exported: FxHashSet<u64>,
    /// Events that leave results in the GPU's cache.
    unfenced: FxHashSet<u64>,
    has_caveat: bool,
}

impl Sample {
    /// The runs of bytes that are no longer as they were.
    fn changes(&self, live: &Live) -> Vec<(u64, Vec<u8>)> {
        let now = Self::read(self.range.clone(), live).map_or(self.bytes, |now| now.bytes);
        let changed: Vec<_> = (0..SAMPLE_BYTES).filter(|&at| now[at] != self.bytes[at]).collect();
        let runs = changed.chunk_by(|a, b| a + 1 == *b);
        runs.map(|run| (self.range.start + run[0] as u64, now[run[0]..][..run.len()].to_vec())).collect()
    }

    fn read(range: Range<u64>, live: &Live) -> Option<Self> {
        let (memory, mut bytes) = (live.read(range.start, (range.end - range.start) as usize)?, [0; _]);
        bytes[..memory.len()].copy_from_slice(memory);
        Some(Self { range, bytes, untouched: None })
    }
}

impl Samples {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        !self.devices.is_empty()
    }

    pub fn turn_on(&mut self, devices: Vec<u32>) {
        self.devices = devices;
    }

    pub fn add_kernel(&mut self, args: &[u8]) {
        let oldest = (self.kernels.len() == MAX_KERNELS).then(|| self.kernels.pop_front()).flatten();
        let mut kept = oldest.or_else(|| self.spare.pop()).unwrap_or_default();
        kept.clear();
        kept.extend(args);
        self.kernels.push_back(kept);
    }

    /// Whether the CPU has written to any of the last samples.
    pub fn has_changed(&self, live: &Live) -> bool {
        self.resting.iter().any(|sample| !sample.changes(live).is_empty())
    }

    /// Records what the CPU has written to the last samples, before work can read it.
    pub fn enter(&mut self, steps: &[Step], live: &Live, outbox: &mut Outbox) {
        let queues_work = steps.iter().any(|step| step.runs() && step.action.is_work());
        for sample in self.resting.iter_mut().filter(|_| queues_work) {
            let changes = sample.changes(live);
            if !changes.is_empty() && !std::mem::replace(&mut self.has_caveat, true) {
                outbox.fact(Fact::Caveat { reason: CPU_WRITES.into() });
            }
            let whole = sample.untouched.as_ref().filter(|all| !changes.is_empty() && all.end - all.start <= MAX_WHOLE);
            match whole.and_then(|all| live.range(all)) {
                Some(bytes) => outbox.buffer(sample.range.start, bytes, Payload::Upload),
                None => changes.iter().for_each(|(address, bytes)| outbox.buffer(*address, bytes, Payload::Upload)),
            }
            for (address, bytes) in changes {
                sample.bytes[(address - sample.range.start) as usize..][..bytes.len()].copy_from_slice(&bytes);
            }
        }
    }

    /// These bytes are about to be written, or to go. `None` stands for any.
    pub fn disturb(&mut self, range: Option<Range<u64>>) {
        let is_apart = |it: &Sample, range| !overlaps(range, it.untouched.as_ref().unwrap_or(&it.range));
        self.resting.retain(|sample| range.as_ref().is_some_and(|range| is_apart(sample, range)));
    }

    pub fn add_writer(&mut self, point: Point, range: Option<Range<u64>>) {
        let range = range.filter(|_| self.writers.len() < MAX_COPIES);
        // An earlier call's work on its lane finishes first.
        self.writers.retain(|(old, _)| range.is_some() || old.lane != point.lane || old.returned > point.entered);
        self.writers.push((point, range));
    }

    /// Follows a call that has succeeded. The state has yet to take it in.
    pub fn follow(&mut self, steps: &[Step], state: &State, live: &Live) {
        for step in steps {
            match step.action {
                Action::Allocates { kind, address, size } => {
                    self.exported.remove(&address);
                    if kind == MemoryKind::Device && self.devices.contains(&state.streams.device_of(step.stream)) {
                        self.add_untouched(address..address.saturating_add(size), live);
                    }
                }
                Action::Exports { address } if let Some(found) = state.allocations.find(address) => {
                    self.exported.insert(found.address);
                    self.disturb(Some(found.range()));
                }
                Action::CreatesUnfencedEvent { event } => _ = self.unfenced.insert(event),
                Action::DestroysEvent { event } => _ = self.unfenced.remove(&event),
                _ => {}
            }
        }
    }

    fn add_untouched(&mut self, all: Range<u64>, live: &Live) {
        // Outside a window, no work is followed.
        if all.is_empty() || self.may_be_written(&all) || window::is_outside() {
            return;
        }
        let first = Sample::read(all.start..all.end.min(all.start + SAMPLE_BYTES as u64), live);
        self.resting.extend(first.map(|first| Sample { untouched: Some(all), ..first }));
        self.resting.drain(..self.resting.len().saturating_sub(2 * MAX_SAMPLES));
    }

    pub fn finish(&mut self, has_finished: impl Fn(&Point) -> bool) {
        self.writers.retain(|(point, _)| !has_finished(point));
    }

    /// Takes samples as a wait returns, if it leaves no kernel unfinished. No other call may be open, but for waits.
    pub fn take(&mut self, steps: &[Step], allocations: &Allocations, live: &Live, outbox: &mut Outbox) {
        let is_unfenced =
            |step: &Step| matches!(step.action, Action::Waits(Wait::Event(event)) if self.unfenced.contains(&event));
        let is_busy = self.writers.iter().any(|(_, range)| range.is_none());
        if self.kernels.is_empty() || is_busy || steps.iter().any(is_unfenced) {
            return;
        }
        // A struct may be packed, but most pointers are aligned.
        let windows = |is_aligned: bool| {
            let windows = self.kernels.iter().rev().flat_map(|args| pointers::packed(args));
            windows.filter(move |(at, _)| (at % 8 == 0) == is_aligned).map(|(_, address)| address)
        };
        let mut taken: Vec<Sample> = Vec::new();
        for address in windows(true).chain(windows(false)).filter(|&address| address >= LOWEST_ADDRESS) {
            if taken.len() == MAX_SAMPLES {
                break;
            }
            let is_new = |range: &Range<u64>| taken.iter().all(|sample| sample.range.start != range.start);
            taken
                .extend(self.place_at(address, allocations).filter(is_new).and_then(|range| Sample::read(range, live)));
        }
        for Sample { range, bytes, .. } in &taken {
            outbox.blocks.push(range.start, Content::Sample(&bytes[..(range.end - range.start) as usize]));
        }
        self.spare.extend(self.kernels.drain(..));
        self.resting = taken;
    }

    /// The bytes to sample at an address, if nothing but the CPU can be writing them.
    fn place_at(&self, address: u64, allocations: &Allocations) -> Option<Range<u64>> {
        let found =
            allocations.find(address).filter(|found| self.devices.contains(&found.device) && !found.in_graph)?;
        let range = address..found.range().end.min(address + SAMPLE_BYTES as u64);
        let is_own = matches!(found.kind, MemoryKind::Device | MemoryKind::Pool | MemoryKind::Reserved)
            && !self.exported.contains(&found.address)
            && !allocations.shared_near(address).any(|shared| overlaps(&shared, &range));
        (is_own && !self.may_be_written(&range)).then_some(range)
    }

    fn may_be_written(&self, range: &Range<u64>) -> bool {
        self.writers.iter().any(|(_, written)| written.as_ref().is_none_or(|written| overlaps(written, range)))
    }
}

fn overlaps(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}
