//! Holds each global access against the region that its pointer came from, or else the one that it lies in.

use super::checker::Occasion;
use super::finding::Mistake;
use super::origins::Origin;
use super::regions::{Region, Regions};
use crate::isa::access::Access;
use crate::isa::wave::{LANES, mask_of};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

const MAX_POINTERS: usize = u16::MAX as usize - 1;
/// The sizes of elements whose index may have wrapped.
const ELEMENT_BYTES: [u64; 5] = [1, 2, 4, 8, 16];

struct Pointer {
    value: u64,
    region: Arc<Region>,
    /// Empty if the region has been freed.
    allowed: Range<u64>,
    /// An access through it has lain there.
    was_inside: bool,
}

/// For one launch.
#[derive(Default)]
pub struct Bounds {
    pointers: Vec<Pointer>,
    origins: FxHashMap<u64, Origin>,
    /// Where the last accesses of no known pointer lay, and whether those places are checked at all.
    recent: [(Range<u64>, bool); 4],
}

pub enum Verdict {
    Inside,
    /// The memory is not the program's.
    Unchecked,
    /// These lanes need a closer look.
    Doubtful(u32),
}

/// The lanes whose bytes are not all in a range.
#[inline(always)]
fn outside(access: &Access, range: &Range<u64>) -> u32 {
    let first = access.lanes.trailing_zeros() as usize % LANES;
    let (address, offset) = (access.address(first), access.offsets[first]);
    let room = range.end.saturating_sub(address).checked_sub(access.transfer.bytes().into());
    let Some(room) = room.filter(|_| address >= range.start) else { return access.lanes };
    let least = offset - (address - range.start).min(offset.into()) as u32;
    let span = u64::from(offset).saturating_add(room).min(u32::MAX.into()) as u32 - least;
    access.lanes & mask_of(|lane| access.offsets[lane].wrapping_sub(least) > span)
}

/// A graph goes on using what its capture allocated and freed, and work that ran late may find a later tenant.
fn is_usable(region: &Region, occasion: &Occasion) -> bool {
    !region.is_freed_by(occasion.queued_at) || region.is_tensor && occasion.captured.is_some()
}

fn is_later(region: &Region, occasion: &Occasion) -> bool {
    region.made_at > Some(occasion.queued_at)
}

impl Bounds {
    /// A kernel has loaded a value that may be a pointer.
    #[inline(always)]
    pub fn origin(&mut self, value: u64, regions: &Regions, occasion: &Occasion) -> Origin {
        if !(regions.limits.start..=regions.limits.end).contains(&value) {
            return Origin::default();
        }
        self.origins.get(&value).copied().unwrap_or_else(|| self.add(value, regions, occasion).unwrap_or_default())
    }

    fn add(&mut self, value: u64, regions: &Regions, occasion: &Occasion) -> Option<Origin> {
        (self.pointers.len() < MAX_POINTERS).then_some(())?;
        let captured = occasion.captured.iter().flatten().find(|region| region.range.contains(&value));
        let (at, before) = (regions.find(value), regions.find(value.wrapping_sub(1)));
        // A pointer may be to the end of its region, unless something else starts there.
        let is_end = |region: &&Arc<Region>| {
            region.range.end == value && is_usable(region, occasion) && at.is_none_or(|at| at.range.start != value)
        };
        let is_known = |region: &&Arc<Region>| {
            region.made_at.is_some()
                && !is_later(region, occasion)
                && !(occasion.captured.is_some() && region.is_tensor && region.freed_at.is_some())
        };
        let region = captured.or(before.filter(is_end).or(at).filter(is_known))?.clone();
        let allowed = if region.is_freed_by(occasion.queued_at) { 0..0 } else { region.range.clone() };
        self.pointers.push(Pointer { value, region, allowed, was_inside: false });
        Some(*self.origins.entry(value).or_insert(Origin::new(self.pointers.len() as u16, value)))
    }

    fn pointer(&mut self, origin: Origin) -> Option<&mut Pointer> {
        self.pointers.get_mut(origin.number()? - 1)
    }

    #[inline(always)]
    pub fn judge(&mut self, access: &Access, origin: Origin, regions: &Regions, occasion: &Occasion) -> Verdict {
        let doubtful = if let Some(pointer) = self.pointer(origin) {
            let doubtful = outside(access, &pointer.allowed);
            pointer.was_inside |= doubtful != access.lanes;
            doubtful
        } else {
            let address = access.address(access.lanes.trailing_zeros() as usize);
            if !self.recent.iter().any(|(range, _)| range.contains(&address)) {
                let Some((range, region)) = regions.around(address).filter(|(_, region)| is_usable(region, occasion))
                else {
                    return Verdict::Doubtful(access.lanes);
                };
                self.recent.rotate_right(1);
                self.recent[0] = (range, region.made_at.is_some());
            }
            match self.recent.iter().find(|(range, _)| range.contains(&address)) {
                Some((range, true)) => outside(access, range),
                _ => return Verdict::Unchecked,
            }
        };
        if doubtful == 0 { Verdict::Inside } else { Verdict::Doubtful(doubtful) }
    }

    /// What is wrong with one lane's bytes, and which of them are fine.
    pub fn mistake(
        &mut self,
        bytes: Range<u64>,
        origin: Origin,
        regions: &Regions,
        occasion: &Occasion,
    ) -> Option<(Mistake, Range<u64>)> {
        let own = self.pointer(origin).map(|pointer| {
            pointer.was_inside |= pointer.allowed.contains(&bytes.start);
            pointer.region.clone()
        });
        let hit = regions.find(bytes.start);
        let hit_is_usable = hit.is_some_and(|hit| is_usable(hit, occasion));
        let own = match own {
            Some(own) if !own.is_freed_by(occasion.queued_at) => Some(own),
            Some(own) if own.range.contains(&bytes.start) => return Some((Mistake::UseAfterFree(own), 0..0)),
            _ => match hit {
                Some(hit) if !hit_is_usable => return Some((Mistake::UseAfterFree(hit.clone()), 0..0)),
                Some(hit) if is_later(hit, occasion) || hit.freed_at.is_some() => {
                    regions.allocation(bytes.start).cloned()
                }
                _ => hit.cloned(),
            },
        };
        let allowed = own.as_ref().map_or(0..0, |own| own.range.clone());
        if allowed.start <= bytes.start && bytes.end <= allowed.end {
            return None;
        }
        // Only a region so large has offsets that overflow.
        let wrapped = ELEMENT_BYTES.into_iter().find_map(|element| {
            let meant = bytes.start.wrapping_add(element << 32);
            let region = own.as_ref().or(regions.find(meant))?;
            (region.range.contains(&meant) && meant - region.range.start >= element << 31)
                .then(|| (region.clone(), meant))
        });
        Some((Mistake::OutOfBounds { pointer: own, wrapped }, allowed))
    }

    /// Whether a pointer that led outside its region was never meant for it: it is the end of the region that it
    /// reached, or it was moved back for an index that does not start at 0.
    pub fn is_biased(&mut self, origin: Origin, reached: Option<&Arc<Region>>) -> bool {
        let Some((pointer, reached)) = self.pointer(origin).zip(reached) else { return false };
        let is_inner = pointer.value != pointer.region.range.start;
        let is_whole = reached.freed_at.is_none() && reached.is_tensor == pointer.region.is_tensor;
        // What follows a tensor in a pool may not have been announced.
        let is_unannounced =
            pointer.value == pointer.region.range.end && pointer.region.is_tensor && !reached.is_tensor;
        !pointer.was_inside && (is_unannounced || is_whole && (is_inner || pointer.value == reached.range.end))
    }
}
