//! What the checks keep for a launch, for each of its workgroups, and for each wave.

use crate::checks::bounds::Bounds;
use crate::checks::checker::{Checker, Findings, Occasion, Suspect};
use crate::checks::finding::{Finding, Mistake};
use crate::checks::marks::{Cause, PAGE, Sheet};
use crate::checks::origins::{Origin, Origins};
use crate::checks::races::{Ids, MAX_ID, Stamps, Trouble, add_touched};
use crate::checks::twin::Twin;
use crate::isa::access::Access;
use crate::kernel::{Kernel, Place};
use rustc_hash::FxHashMap;
use std::mem::Discriminant;
use std::ops::Range;

#[derive(Default)]
pub struct WaveNotes {
    pub origins: Origins,
    pub twin: Option<Box<Twin>>,
    /// The twin has run the last step of the block, and so knows where it goes on.
    pub has_steered: bool,
    /// Why the address of its last access differs from its twin's.
    pub of_address: Cause,
    /// It has learnt through memory that the accesses of all lower ids are over.
    pub floor: u32,
    pub is_at_grid_barrier: bool,
}

#[derive(Default)]
pub struct GroupNotes {
    pub number: u64,
    pub waves: Vec<WaveNotes>,
    count: usize,
    pub lds_marks: Sheet,
    pub lds_stamps: Stamps,
    /// The id of its first wave since the last barrier, and the first id of all that it has got in a row.
    pub first_id: u32,
    pub stretch_start: u32,
    /// The launch and the round of ids that its stamps are from.
    round: (u64, u32),
}

impl GroupNotes {
    pub fn start(&mut self, number: u64, waves: usize, lds_bytes: u32, spare_twins: &mut Vec<Box<Twin>>) {
        (self.number, self.count) = (number, waves);
        self.waves.resize_with(self.waves.len().max(waves), WaveNotes::default);
        for wave in &mut self.waves[..waves] {
            spare_twins.extend(wave.twin.take());
            (wave.floor, wave.has_steered, wave.is_at_grid_barrier) = (1, false, false);
        }
        self.lds_marks.reset(lds_bytes as usize, true);
    }
}

/// A finding's instruction and kind.
type Site = (u64, Discriminant<Mistake>);

#[derive(Default)]
pub struct LaunchCheck {
    pub occasion: Occasion,
    pub bounds: Bounds,
    pub ids: Ids,
    round: u32,
    /// By the numbers of the pages.
    pub pages: FxHashMap<u64, Stamps>,
    /// The number of each site's suspect, and its pointer's origin.
    sites: FxHashMap<Site, (u32, Origin)>,
    pub polls: bool,
    pub signals: bool,
    /// Bytes that the access at hand may not rely on.
    pub poisoned: Vec<(Range<u64>, u32)>,
    pub troubles: Vec<Trouble>,
    pub spare_accesses: Vec<Access>,
    pub spare_twins: Vec<Box<Twin>>,
}

impl LaunchCheck {
    pub fn new(occasion: Occasion) -> Self {
        Self { occasion, ..Self::default() }
    }

    /// The workgroup starts, or goes on from a barrier. What one of its waves has learnt, all then know.
    pub fn renew_ids(&mut self, group: &mut GroupNotes) {
        if self.ids.last >= MAX_ID {
            (self.ids, self.round) = (Ids::default(), self.round + 1);
            self.pages.clear();
        }
        let round = (self.occasion.launch, self.round);
        let is_new_round = std::mem::replace(&mut group.round, round) != round || self.ids.last == 0;
        if is_new_round {
            group.lds_stamps.reads.clear();
            group.lds_stamps.writes.clear();
        }
        [group.first_id, group.stretch_start] = self.ids.renew(group.number, group.count as u32);
        let waves = &mut group.waves[..group.count];
        let known = |wave: &mut WaveNotes| {
            if std::mem::take(&mut wave.is_at_grid_barrier) { group.first_id } else { wave.floor }
        };
        let floor = waves.iter_mut().map(known).max().filter(|_| !is_new_round).unwrap_or(1);
        waves.iter_mut().for_each(|wave| wave.floor = floor);
    }

    pub fn finish(mut self, checker: &mut Checker) -> Findings {
        let mut findings = Findings { polls: self.polls, signals: self.signals, ..Findings::default() };
        let mut sites: Vec<_> = self.sites.into_values().collect();
        sites.sort_unstable_by_key(|(number, _)| *number);
        for (number, origin) in sites {
            let Some(suspect) = checker.suspects.remove(&number) else { continue };
            let is_stray = matches!(suspect.finding.mistake, Mistake::OutOfBounds { .. });
            if suspect.is_stored {
                findings.has_open_suspects |= !suspect.is_confirmed;
                checker.suspects.insert(number, suspect);
            } else if suspect.is_confirmed
                && !(is_stray && self.bounds.is_biased(origin, suspect.finding.region.as_ref()))
            {
                findings.mistakes.push(suspect.finding);
            }
        }
        findings.mistakes.append(&mut checker.confirmed);
        let mut pages: Vec<_> = self.pages.into_iter().collect();
        pages.sort_unstable_by_key(|(page, _)| *page);
        for (page, stamps) in pages {
            add_touched(&mut findings.read, page * PAGE, &stamps.reads);
            add_touched(&mut findings.written, page * PAGE, &stamps.writes);
            if checker.marks.sheets.get(&page).is_some_and(Sheet::is_clean) {
                checker.marks.sheets.remove(&page);
            }
        }
        findings
    }
}

pub struct Watch<'a> {
    pub checker: &'a mut Checker,
    pub launch: &'a mut LaunchCheck,
    pub kernel: &'a Kernel,
}

impl<'a> Watch<'a> {
    pub fn new(checker: &'a mut Checker, launch: &'a mut LaunchCheck, kernel: &'a Kernel) -> Self {
        Self { checker, launch, kernel }
    }

    #[inline(always)]
    pub fn origin(&mut self, value: u64) -> Origin {
        self.launch.bounds.origin(value, &self.checker.regions, &self.launch.occasion)
    }

    /// Counts one thread's access. Returns the number of its site's suspect, which `describe` makes the first time.
    pub fn suspect(
        &mut self,
        pc: u64,
        mistake: Mistake,
        origin: Origin,
        describe: impl FnOnce(&Checker, Mistake) -> Finding,
    ) -> u32 {
        let checker = &mut *self.checker;
        let &mut (number, _) = self.launch.sites.entry((pc, std::mem::discriminant(&mistake))).or_insert_with(|| {
            let finding = describe(checker, mistake);
            checker.last_suspect = checker.last_suspect.checked_add(1).unwrap_or(1);
            checker.suspects.insert(checker.last_suspect, Suspect { finding, is_confirmed: false, is_stored: false });
            (checker.last_suspect, origin)
        });
        checker.suspects.entry(number).and_modify(|suspect| suspect.finding.count += 1);
        number
    }

    pub fn report_barrier(&mut self, place: Place, mistake: Mistake) {
        let launch = self.launch.occasion.launch;
        let number = self.suspect(place.pc, mistake, Origin::default(), |_, mistake| Finding {
            mistake,
            launch,
            place,
            address: 0,
            bytes: 0,
            is_shared: false,
            is_write: false,
            region: None,
            count: 0,
        });
        self.checker.suspects.entry(number).and_modify(|suspect| suspect.is_confirmed = true);
    }
}
