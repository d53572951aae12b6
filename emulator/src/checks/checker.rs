//! What the checks know of memory from launch to launch, and how their caller tells them.

use super::finding::{Effect, Finding, Mistake};
use super::marks::{Mark, Marks};
use super::regions::{Region, Regions};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// What the checks must know of one launch.
#[derive(Default)]
pub struct Occasion {
    /// The caller's name for it.
    pub launch: u64,
    pub queued_at: u64,
    /// It is a graph's node. These are the regions that its arguments led to when it was described, as it may use them.
    pub captured: Option<Vec<Arc<Region>>>,
}

#[derive(Default)]
pub struct Findings {
    pub mistakes: Vec<Finding>,
    /// The bytes that it touched in ways that another launch must not, unless the two are ordered.
    pub read: Vec<Range<u64>>,
    pub written: Vec<Range<u64>>,
    /// It may have waited for another launch through memory.
    pub polls: bool,
    /// It may have set a flag. `written` leaves such words out.
    pub signals: bool,
    /// Results depend on one of its reads, so a later finding may be about it.
    pub has_open_suspects: bool,
}

/// A read that is a mistake only if something comes of its bytes.
pub struct Suspect {
    pub finding: Finding,
    pub is_confirmed: bool,
    /// Bytes in global memory depend on it.
    pub is_stored: bool,
}

#[derive(Default)]
pub struct Checker {
    pub(super) regions: Regions,
    pub(super) marks: Marks,
    pub(super) suspects: BTreeMap<u32, Suspect>,
    pub(super) last_suspect: u32,
    /// Those of earlier launches that something has now come of.
    pub(super) confirmed: Vec<Finding>,
}

impl Checker {
    pub fn add_region(&mut self, region: Region) {
        self.regions.add(region)
    }

    /// Of the one that starts there. With no time, its bytes may be used from now on without being announced.
    pub fn end_region(&mut self, start: u64, is_tensor: bool, time: Option<u64>) {
        self.regions.end(start, is_tensor, time)
    }

    /// The innermost.
    pub fn region(&self, address: u64) -> Option<&Arc<Region>> {
        self.regions.find(address)
    }

    /// Something other than a kernel has written these bytes, or they have got a new owner and nothing has.
    pub fn set_written(&mut self, bytes: Range<u64>, is_written: bool) {
        self.marks.set(bytes, if is_written { Mark::Clean } else { Mark::Unwritten })
    }

    pub fn copied(&mut self, to: u64, from: Range<u64>) {
        let (parts, moved) = (self.marks.marked(from.clone()), |address: u64| to.saturating_add(address - from.start));
        self.marks.set(to..moved(from.end), Mark::Clean);
        parts.into_iter().for_each(|(part, mark)| self.marks.set(moved(part.start)..moved(part.end), mark));
    }

    /// The program has got these bytes. Returns all that has come of earlier launches since the last time.
    pub fn read_back(&mut self, bytes: Range<u64>, time: u64) -> Vec<Finding> {
        if !self.suspects.is_empty() {
            for (_, mark) in self.marks.marked(bytes) {
                if let Mark::Depends(_, cause) = mark {
                    self.confirm(cause.suspect, Effect::ReadBack(time));
                }
            }
        }
        std::mem::take(&mut self.confirmed)
    }

    /// The reads of unwritten bytes from which results were stored that the program never read.
    pub fn unconfirmed(&mut self) -> impl Iterator<Item = Finding> + use<> {
        std::mem::take(&mut self.suspects).into_values().filter(|it| !it.is_confirmed).map(|it| it.finding)
    }

    pub(super) fn confirm(&mut self, number: u32, effect: Effect) {
        let Some(suspect) = self.suspects.get_mut(&number).filter(|suspect| !suspect.is_confirmed) else { return };
        suspect.is_confirmed = true;
        if let Mistake::UnwrittenRead(own) = &mut suspect.finding.mistake {
            *own = effect;
        }
        if suspect.is_stored {
            self.confirmed.push(suspect.finding.clone());
        }
    }
}
