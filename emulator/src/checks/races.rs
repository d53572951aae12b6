//! Finds two waves of a launch that use the same bytes with nothing to order them.
//!
//! Each wave gets a new id at each barrier, and ids grow with time. Each dword remembers one write and one read.

use crate::isa::access::Access;
use crate::isa::wave::{LANES, mask_of};
use std::ops::Range;

const ID_BITS: u32 = 26;
/// When ids run out, all that is known of the launch's accesses is forgotten.
pub const MAX_ID: u32 = (1 << ID_BITS) - 64;
const PC_BITS: u32 = 22;

/// How an access bears on others.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Plain,
    /// Several waves have stored this same value.
    Agreed,
    /// An atomic that gives nothing back. It conflicts only with a plain store.
    Adds,
    /// It is how waves tell each other something, so it conflicts with nothing.
    Signals,
}

/// An access to one dword. From the lowest bit: its wave's id, its manner, its bytes, all bytes that plain accesses have
/// touched, its lane, and its instruction's distance from the kernel's entry.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Stamp(u64);

impl Stamp {
    const BYTES: u32 = ID_BITS + 2;
    const TOUCHED: u32 = Self::BYTES + 4;
    const LANE: u32 = Self::TOUCHED + 4;
    const PC: u32 = Self::LANE + 6;

    #[inline(always)]
    pub fn new(id: u32, manner: Manner, distance: i64) -> Self {
        let words = (distance / 4).clamp(-1 << (PC_BITS - 1), (1 << (PC_BITS - 1)) - 1);
        Self(u64::from(id) | (manner as u64) << ID_BITS | (words as u64) << Self::PC)
    }

    #[inline(always)]
    pub fn id(self) -> u32 {
        self.0 as u32 & ((1 << ID_BITS) - 1)
    }

    #[inline(always)]
    pub fn manner(self) -> Manner {
        [Manner::Plain, Manner::Agreed, Manner::Adds, Manner::Signals][(self.0 >> ID_BITS) as usize & 3]
    }

    pub fn agreed(self) -> Self {
        Self(self.0 & !(3 << ID_BITS) | (Manner::Agreed as u64) << ID_BITS)
    }

    #[inline(always)]
    pub fn bytes(self) -> u8 {
        (self.0 >> Self::BYTES) as u8 & 15
    }

    #[inline(always)]
    fn touched(self) -> u8 {
        (self.0 >> Self::TOUCHED) as u8 & 15
    }

    pub fn lane(self) -> usize {
        (self.0 >> Self::LANE) as usize & 63
    }

    pub fn distance(self) -> i64 {
        4 * (self.0 as i64 >> Self::PC)
    }

    #[inline(always)]
    fn with_bytes(self, bytes: u8) -> Self {
        let touched = if self.manner() == Manner::Plain { bytes } else { 0 };
        Self(self.0 | u64::from(bytes) << Self::BYTES | u64::from(touched) << Self::TOUCHED)
    }

    #[inline(always)]
    fn by(self, lane: usize) -> Self {
        Self(self.0 | (lane as u64) << Self::LANE)
    }

    /// In place of an older one.
    #[inline(always)]
    fn over(self, old: Self) -> Self {
        let own_bytes = if old.id() == self.id() { 15 << Self::BYTES } else { 0 };
        Self(self.0 | old.0 & (15 << Self::TOUCHED | own_bytes))
    }
}

/// The ids whose accesses are over by the time of a wave's, as far as that can be told at once.
#[derive(Clone, Copy)]
pub struct Past {
    pub own: u32,
    /// All below it.
    pub floor: u32,
    /// The wave's workgroup, before its last barrier.
    pub stretch: (u32, u32),
}

impl Past {
    #[inline(always)]
    pub fn lacks(&self, stamp: Stamp) -> bool {
        let id = stamp.id();
        (id >= self.floor) & (id != self.own) & (id.wrapping_sub(self.stretch.0) >= self.stretch.1)
    }
}

/// The accesses to a page, or to a workgroup's LDS.
#[derive(Default)]
pub struct Stamps {
    /// Each is empty until there is one.
    pub reads: Vec<Stamp>,
    pub writes: Vec<Stamp>,
}

/// Something about a dword that needs a closer look.
#[derive(Clone, Copy)]
pub struct Trouble {
    pub lane: usize,
    /// Of the dword.
    pub address: u64,
    /// An access that may be unordered, and whether it wrote. With none, some of the bytes are marked.
    pub earlier: Option<(Stamp, bool)>,
}

/// Bytes that lanes access one after the other, each so many.
#[derive(Clone, Copy)]
pub struct Run {
    pub address: u64,
    pub len: u32,
    pub lane: usize,
}

/// Visits the bytes of these lanes. A lane that only repeats the read of the one before it is left out.
#[inline(always)]
pub fn for_each_run(access: &Access, lanes: u32, mut visit: impl FnMut(Run)) {
    let (bytes, offsets) = (access.transfer.bytes(), &access.offsets);
    let before = |lane: usize| offsets[lane.saturating_sub(1)];
    let follows =
        lanes << 1 & mask_of(|lane| offsets[lane] == before(lane).wrapping_add(bytes) && offsets[lane] >= bytes);
    let repeats = if access.transfer.writes() { 0 } else { lanes << 1 & mask_of(|lane| offsets[lane] == before(lane)) };
    let mut starts = lanes & !follows & !repeats;
    while starts != 0 {
        let lane = starts.trailing_zeros() as usize;
        let count = 1 + (u64::from(lanes & follows) >> (lane + 1)).trailing_ones();
        visit(Run { address: access.address(lane), len: count * bytes, lane: lane % LANES });
        starts &= starts - 1;
    }
}

/// One access, on its way over the dwords that it touches.
pub struct Toucher<'a> {
    pub stamp: Stamp,
    pub past: Past,
    pub bytes_per_lane: u32,
    pub first_lane: usize,
    pub reads: bool,
    pub writes: bool,
    /// The marks are its own affair.
    pub keeps_marks: bool,
    pub troubles: &'a mut Vec<Trouble>,
}

impl Toucher<'_> {
    /// `offsets` are those of a part of the run, among the `dwords` of `stamps`. `marks` is as long, or empty.
    #[inline(always)]
    pub fn touch(
        &mut self,
        run: Run,
        (address, offsets): (u64, Range<usize>),
        dwords: usize,
        stamps: &mut Stamps,
        marks: &mut [u8],
    ) {
        let (own, other) =
            if self.writes { (&mut stamps.writes, &stamps.reads) } else { (&mut stamps.reads, &stamps.writes) };
        if own.len() < dwords {
            own.resize(dwords, Stamp::default());
        }
        let span = offsets.start / 4..offsets.end.div_ceil(4);
        let (own, other) = (&mut own[span.clone()], other.get(span.clone()).unwrap_or_default());
        let marks = marks.get_mut(span.clone()).unwrap_or_default();
        let (past, skipped) = (self.past, (address - run.address) as usize);
        let is_unordered = |stamps: &[Stamp]| stamps.iter().fold(false, |any, &stamp| any | past.lacks(stamp));
        let is_marked = self.reads && marks.iter().fold(0, |any, mark| any | mark) != 0;
        let first_lane = self.first_lane + run.lane;
        let is_whole = (offsets.start | offsets.end).is_multiple_of(4) && self.bytes_per_lane.is_power_of_two();
        let may_race = || is_unordered(other) || self.writes && is_unordered(own);
        if is_whole && !is_marked && !may_race() {
            let (stamp, shift, writes) = (self.stamp.with_bytes(15), self.bytes_per_lane.ilog2(), self.writes);
            for (index, old) in own.iter_mut().enumerate() {
                let new = stamp.by(first_lane + ((skipped + 4 * index) >> shift));
                *old = Stamp(if !writes & past.lacks(*old) { old.0 | new.0 & 15 << Stamp::TOUCHED } else { new.0 });
            }
            if self.writes && !self.keeps_marks {
                marks.fill(0);
            }
            return;
        }
        for (index, old) in own.iter_mut().enumerate() {
            let start = 4 * (span.start + index);
            let part = offsets.start.max(start)..offsets.end.min(start + 4);
            let bytes = ((1 << part.len()) - 1) << (part.start - start);
            let lane = first_lane + (skipped + part.start - offsets.start) / self.bytes_per_lane as usize;
            let address = (address + (part.start - offsets.start) as u64) & !3;
            let others = other.get(index).map(|&stamp| (stamp, !self.writes));
            for earlier in others.into_iter().chain(self.writes.then_some((*old, true))) {
                if past.lacks(earlier.0) && earlier.0.bytes() & bytes != 0 {
                    self.troubles.push(Trouble { lane, address, earlier: Some(earlier) });
                }
            }
            match marks.get_mut(index) {
                Some(mark) if self.reads && *mark & (bytes * 0x11) != 0 => {
                    self.troubles.push(Trouble { lane, address, earlier: None })
                }
                Some(mark) if self.writes && !self.keeps_marks => *mark &= !(bytes * 0x11),
                _ => {}
            }
            // A read by another wave that is still unordered is the one that a later write would conflict with.
            let new = self.stamp.with_bytes(bytes).by(lane);
            *old = if !self.writes && past.lacks(*old) {
                Stamp(old.0 | new.0 & 15 << Stamp::TOUCHED)
            } else {
                new.over(*old)
            };
        }
    }
}

/// Adds the bytes that plain accesses have touched, in order.
pub fn add_touched(ranges: &mut Vec<Range<u64>>, first_address: u64, stamps: &[Stamp]) {
    let mut add = |bytes: Range<u64>| match ranges.last_mut() {
        Some(last) if last.end == bytes.start => last.end = bytes.end,
        _ => ranges.push(bytes),
    };
    if !stamps.is_empty() && stamps.iter().fold(15, |all, stamp| all & stamp.touched()) == 15 {
        return add(first_address..first_address + 4 * stamps.len() as u64);
    }
    for (address, stamp) in (first_address..).step_by(4).zip(stamps).filter(|(_, stamp)| stamp.touched() != 0) {
        crate::bits::ones(stamp.touched()).for_each(|byte| add(address + byte as u64..address + byte as u64 + 1));
    }
}

/// Which workgroup and wave each id stands for.
#[derive(Default)]
pub struct Ids {
    /// The first id of each run that one workgroup got, its number, and how many waves it has.
    stretches: Vec<(u32, u64, u32)>,
    pub last: u32,
}

impl Ids {
    /// Gives each wave of a workgroup a new one. Returns the first, and the first of all that it has got in a row.
    pub fn renew(&mut self, group: u64, waves: u32) -> [u32; 2] {
        let first = self.last + 1;
        self.last += waves;
        if self.stretches.last().is_none_or(|&(_, own, _)| own != group) {
            self.stretches.push((first, group, waves));
        }
        [first, self.stretches[self.stretches.len() - 1].0]
    }

    pub fn owner(&self, id: u32) -> Option<(u64, usize)> {
        let index = self.stretches.partition_point(|&(first, ..)| first <= id).checked_sub(1)?;
        let (first, group, waves) = self.stretches[index];
        Some((group, ((id - first) % waves) as usize))
    }
}
