//! Looks at one access before it is made: its bounds, the marks on its bytes, and who else has used them.

use super::notes::{GroupNotes, Watch};
use crate::bits::ones;
use crate::checks::bounds::Verdict;
use crate::checks::finding::{Effect, Finding, Mistake};
use crate::checks::marks::PAGE;
use crate::checks::origins::Origin;
use crate::checks::races::{Manner, Past, Stamp, Toucher, Trouble, for_each_run};
use crate::group::Stage;
use crate::isa::access::{Access, Space};
use crate::isa::instruction::Format;
use crate::isa::operand::Location;
use crate::isa::step::Step;
use crate::isa::wave::LANES;
use std::ops::Range;

/// Kernels in assembly aim a lane's store here, far past any LDS, to have it dropped.
const DISCARDED: Range<u64> = 0xf0_0000..0xf2_0000;

/// One access of one wave.
#[derive(Clone, Copy)]
pub struct Act<'a> {
    pub step: &'a Step,
    pub access: &'a Access,
    pub group: u64,
    pub wave: usize,
    /// The first lane that is active.
    pub leader: usize,
    pub origin: Origin,
}

impl<'a> Act<'a> {
    pub fn new(notes: &GroupNotes, stage: &Stage, step: &'a Step, access: &'a Access, origin: Origin) -> Self {
        let leader = stage.wave.exec().trailing_zeros() as usize % 64;
        Self { step, access, group: notes.number, wave: stage.index, leader, origin }
    }

    pub fn bytes(&self, lane: usize) -> Range<u64> {
        self.access.address(lane)..self.access.address(lane).saturating_add(self.access.transfer.bytes().into())
    }

    fn manner(&self) -> Manner {
        match (self.step.instruction.is_coherent, self.access.transfer.reads(), self.access.result) {
            (false, ..) => Manner::Plain,
            (true, true, Location::None) => Manner::Adds,
            // The second half of a load to LDS is a plain store.
            (true, false, _) if self.access.space != Space::Global => Manner::Plain,
            // `volatile` does not order waves. Only a loop can make a flag of it.
            _ if self.access.space != Space::Global && self.step.instruction.loads_once => Manner::Plain,
            _ => Manner::Signals,
        }
    }
}

impl Watch<'_> {
    /// Counts one lane's access as a suspect, and returns its number.
    pub fn suspect_lane(&mut self, act: Act, lane: usize, mistake: Mistake) -> u32 {
        let (access, launch, kernel) = (act.access, self.launch.occasion.launch, self.kernel);
        let in_wave = if act.step.instruction.format == Format::Smem { act.leader } else { access.half * LANES + lane };
        self.suspect(act.step.address, mistake, act.origin, |checker, mistake| {
            let (address, is_shared) = (access.address(lane), access.space != Space::Global);
            Finding {
                mistake,
                launch,
                place: kernel.place(act.group, act.wave, in_wave, act.step.address),
                address,
                bytes: access.transfer.bytes(),
                is_shared,
                is_write: access.transfer.writes(),
                region: checker.region(address).filter(|_| !is_shared).cloned(),
                count: 0,
            }
        })
    }

    /// A write is a mistake at once. A read is one if anything comes of the bytes that are not `allowed`.
    fn blame(&mut self, act: Act, lane: usize, mistake: Mistake, allowed: Range<u64>, is_certain: bool) {
        let (suspect, bytes) = (self.suspect_lane(act, lane, mistake), act.bytes(lane));
        if is_certain || act.access.transfer.writes() {
            return self.checker.confirm(suspect, Effect::Stored);
        }
        let parts = [bytes.start..bytes.end.min(allowed.start), bytes.start.max(allowed.end)..bytes.end];
        self.launch.poisoned.extend(parts.into_iter().filter(|part| !part.is_empty()).map(|part| (part, suspect)));
    }

    /// Returns whether it reads bytes that are others in the second world.
    #[inline(always)]
    pub fn inspect(
        &mut self,
        notes: &mut GroupNotes,
        stage: &mut Stage,
        step: &Step,
        access: &Access,
        origin: Origin,
    ) -> bool {
        self.launch.poisoned.clear();
        self.launch.troubles.clear();
        let act = Act::new(notes, stage, step, access, origin);
        let doubtful = match access.space {
            Space::Global => {
                match self.launch.bounds.judge(access, origin, &self.checker.regions, &self.launch.occasion) {
                    Verdict::Inside => 0,
                    Verdict::Unchecked => return false,
                    Verdict::Doubtful(lanes) => lanes,
                }
            }
            Space::Lds | Space::FlatLds => access.lanes & !access.lanes_below(self.kernel.packet.lds_bytes as usize),
            Space::Scratch => access.lanes & !access.lanes_below(stage.wave.scratch.len() / stage.wave.shape.lanes()),
            Space::Nowhere => return false,
        };
        let stray = if doubtful == 0 { 0 } else { self.check_bounds(act, stage, doubtful) };
        if access.space != Space::Scratch {
            self.touch(notes, act, access.lanes & !stray);
        }
        let is_marked = !self.launch.troubles.is_empty() && self.weigh_troubles(notes, stage, act);
        is_marked || !self.launch.poisoned.is_empty()
    }

    /// Returns the lanes that are at fault.
    #[inline(never)]
    fn check_bounds(&mut self, act: Act, stage: &mut Stage, doubtful: u32) -> u32 {
        let (mut stray, lds_bytes) = (0, self.kernel.packet.lds_bytes);
        for lane in ones(doubtful) {
            let (space, bytes) = (act.access.space, act.bytes(lane));
            let found = match space {
                Space::Global => {
                    self.launch.bounds.mistake(bytes.clone(), act.origin, &self.checker.regions, &self.launch.occasion)
                }
                Space::Scratch => Some((Mistake::OutsideScratch, 0..0)),
                _ => Some((Mistake::OutsideShared(lds_bytes), 0..lds_bytes.into())),
            };
            let Some((mistake, allowed)) = found else { continue };
            stray |= 1 << lane;
            let faults = match space {
                Space::Global => act.access.peek(lane, stage.port, stage.lds).is_err(),
                Space::FlatLds => bytes.end > stage.lds.len() as u64,
                _ => space == Space::Scratch,
            };
            if faults || space == Space::Global || !DISCARDED.contains(&bytes.start) {
                let is_certain = faults || matches!(mistake, Mistake::UseAfterFree(_));
                self.blame(act, lane, mistake, allowed, is_certain);
            }
        }
        // What such a store leaves is no longer unwritten.
        if act.access.space == Space::Global && act.access.transfer.writes() {
            ones(stray).for_each(|lane| self.checker.set_written(act.bytes(lane), true));
        }
        stray
    }

    #[inline(always)]
    fn touch(&mut self, notes: &mut GroupNotes, act: Act, lanes: u32) {
        let (access, own, is_global) = (act.access, &notes.waves[act.wave], act.access.space == Space::Global);
        let id = notes.first_id + act.wave as u32;
        let floor = if is_global { own.floor } else { own.floor.max(notes.first_id) };
        let manner = act.manner();
        self.launch.polls |= is_global && manner == Manner::Signals && access.transfer.reads();
        self.launch.signals |= is_global && manner != Manner::Plain && access.transfer.writes();
        let mut toucher = Toucher {
            stamp: Stamp::new(id, manner, act.step.address.wrapping_sub(self.kernel.entry) as i64),
            past: Past { own: id, floor, stretch: (notes.stretch_start, notes.first_id - notes.stretch_start) },
            bytes_per_lane: access.transfer.bytes(),
            first_lane: access.half * LANES,
            reads: access.transfer.reads(),
            writes: access.transfer.writes(),
            keeps_marks: own.twin.is_some(),
            troubles: &mut self.launch.troubles,
        };
        let (pages, marks) = (&mut self.launch.pages, &mut self.checker.marks);
        if !is_global {
            let (stamps, marks) = (&mut notes.lds_stamps, &mut notes.lds_marks.dwords[..]);
            return for_each_run(
                access,
                lanes,
                #[inline(always)]
                |run| {
                    let offsets = run.address as usize..run.address as usize + run.len as usize;
                    toucher.touch(run, (run.address, offsets), marks.len(), stamps, marks)
                },
            );
        }
        for_each_run(
            access,
            lanes,
            #[inline(always)]
            |run| {
                let (mut address, end) = (run.address, run.address.saturating_add(run.len.into()));
                while address < end {
                    let (page, len) = (address / PAGE, (end - address).min(PAGE - address % PAGE));
                    let stamps = pages.entry(page).or_insert_with(|| {
                        marks.open(page);
                        Default::default()
                    });
                    let marks = marks.sheets.get_mut(&page).map_or(&mut [][..], |sheet| &mut sheet.dwords);
                    let offsets = (address % PAGE) as usize..(address % PAGE + len) as usize;
                    toucher.touch(run, (address, offsets), PAGE as usize / 4, stamps, marks);
                    address += len;
                }
            },
        )
    }

    /// Returns whether it reads marked bytes.
    #[inline(never)]
    fn weigh_troubles(&mut self, notes: &mut GroupNotes, stage: &mut Stage, act: Act) -> bool {
        let (troubles, mut is_marked) = (std::mem::take(&mut self.launch.troubles), false);
        let (access, manner, mut last_blamed) = (act.access, act.manner(), None);
        for &Trouble { lane, address, earlier } in &troubles {
            let Some((stamp, other_writes)) = earlier else {
                is_marked = true;
                continue;
            };
            let Some((group, wave)) = self.launch.ids.owner(stamp.id()) else { continue };
            // Workgroups that take turns get their ids in pieces.
            if group == act.group && stamp.id() < notes.first_id {
                continue;
            }
            let conflicts = match (manner, stamp.manner()) {
                (Manner::Signals, _) => {
                    if access.transfer.reads() && other_writes {
                        notes.waves[act.wave].floor = self.launch.ids.last + 1;
                    }
                    false
                }
                (Manner::Plain, Manner::Plain) => true,
                (Manner::Plain, Manner::Agreed | Manner::Adds) => access.transfer.writes(),
                (Manner::Adds, Manner::Plain | Manner::Agreed) => other_writes,
                _ => false,
            };
            let lane = lane % LANES;
            if !conflicts
                || manner == Manner::Plain
                    && access.transfer.writes()
                    && stamp.manner() != Manner::Adds
                    && self.agrees(notes, stage, act, lane, address)
            {
                continue;
            }
            if last_blamed.replace(lane) != Some(lane) {
                let other = self.kernel.place(
                    group,
                    wave,
                    stamp.lane(),
                    self.kernel.entry.wrapping_add_signed(stamp.distance()),
                );
                self.blame(act, lane, Mistake::Race { other, other_writes }, 0..0, false);
            }
        }
        self.launch.troubles = troubles;
        is_marked
    }

    /// Whether a store leaves a dword as it is. It then conflicts with no read.
    fn agrees(&mut self, notes: &mut GroupNotes, stage: &mut Stage, act: Act, lane: usize, dword: u64) -> bool {
        let (access, is_global) = (act.access, act.access.space == Space::Global);
        let bytes = |lane| act.bytes(lane).start.max(dword)..act.bytes(lane).end.min(dword + 4);
        // Narrow lanes share a dword.
        let sharing = ones(access.lanes).skip_while(|own| *own < lane).take_while(|own| !bytes(*own).is_empty());
        let is_same = sharing.into_iter().all(|lane| {
            let Ok(old) = access.peek(lane, stage.port, stage.lds) else { return false };
            let (mut new, start) = (old, access.address(lane));
            let part = (bytes(lane).start - start) as usize..(bytes(lane).end - start) as usize;
            access.on_copy(stage.wave, lane, &mut new).is_ok() && old[part.clone()] == new[part]
        });
        let stamps = if is_global { self.launch.pages.get_mut(&(dword / PAGE)) } else { Some(&mut notes.lds_stamps) };
        let index = (if is_global { dword % PAGE } else { dword } / 4) as usize;
        if let Some(stamp) = stamps.and_then(|stamps| stamps.writes.get_mut(index)).filter(|_| is_same) {
            *stamp = stamp.agreed();
        }
        is_same
    }
}
