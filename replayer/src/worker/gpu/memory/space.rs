//! Holds the recorded addresses in this process, so that neither the runtime nor the allocator takes them.

use crate::worker::gpu::hsa::steering::Aim;
use crate::worker::memory::pages::{BLOCK, map};
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use std::ops::Range;

/// No process has addresses from here on.
const ADDRESS_LIMIT: u64 = 1 << 56;

/// With as much on each side as ROCr can add to a reservation, to align it and to guard it.
pub fn with_margins(pages: &Range<u64>) -> Range<u64> {
    let margin = (pages.end - pages.start).min(BLOCK) + 2 * PAGE;
    pages.start.saturating_sub(margin).max(PAGE)..pages.end.saturating_add(margin)
}

/// After a mapping there has failed: whether that was for another one, which leaves some of the range free.
fn is_partly_mapped(range: &Range<u64>) -> bool {
    std::io::Error::last_os_error().raw_os_error() == Some(libc::EEXIST)
        // SAFETY: this changes nothing. It fails if any page is unmapped.
        && unsafe { libc::msync(range.start as _, (range.end - range.start) as usize, libc::MS_ASYNC) } != 0
}

#[derive(Default)]
pub struct Space {
    /// Mapped by us, with no access.
    held: Ranges,
}

impl Space {
    /// Holds all of `wanted` that is free. Returns whether that was all of it.
    pub fn hold(wanted: &Ranges) -> (Self, bool) {
        let mut space = Self::default();
        wanted.iter().for_each(|range| space.take_back(range));
        let is_complete = space.held == *wanted;
        wanted.iter().for_each(|range| space.take_back(with_margins(&range)));
        (space, is_complete)
    }

    pub fn holds(&self, range: &Range<u64>) -> bool {
        self.held.outside(range.clone()).is_empty()
    }

    /// The held range around an address.
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        self.held.find(address)
    }

    /// Frees a held range for the runtime to reserve.
    pub fn release(&mut self, range: &Range<u64>) -> bool {
        // SAFETY: it is our placeholder, which nothing refers to.
        let released =
            self.holds(range) && unsafe { libc::munmap(range.start as _, (range.end - range.start) as usize) } == 0;
        if released {
            self.held.remove(range.clone());
        }
        released
    }

    /// Holds the pages of a range that nothing is mapped in.
    pub fn take_back(&mut self, range: Range<u64>) {
        let mut parts = self.held.outside(range.start.max(PAGE)..range.end.min(ADDRESS_LIMIT));
        while let Some(part) = parts.pop() {
            let len = part.end - part.start;
            if map(part.start, len, libc::PROT_NONE, libc::MAP_FIXED_NOREPLACE) == Some(part.start) {
                self.held.insert(part);
            } else if len > PAGE && is_partly_mapped(&part) {
                let middle = part.start + (len / 2).next_multiple_of(PAGE);
                parts.extend([part.start..middle, middle..part.end]);
            }
        }
    }

    /// Sets aside the placeholders around some pages for the runtime to reserve, until [`Self::end_aim`].
    pub fn aim_at(&mut self, pages: Range<u64>) -> Option<Aim> {
        let widest = with_margins(&pages);
        self.take_back(widest.clone());
        let held = self.around(pages.start).filter(|held| pages.end <= held.end)?;
        let room = held.start.max(widest.start)..held.end.min(widest.end);
        self.held.remove(room.clone());
        Some(Aim { pages, room, used: None })
    }

    pub fn end_aim(&mut self, aim: Option<Aim>) {
        let Some(Aim { room, used, .. }) = aim else { return };
        self.held.insert(room);
        if let Some(used) = used {
            // The runtime has unmapped its padding by now.
            self.held.remove(used.clone());
            self.take_back(used);
        }
    }

    /// Turns a held range into ordinary memory.
    pub fn open(&mut self, range: &Range<u64>) -> bool {
        let opened = self.holds(range)
            && map(range.start, range.end - range.start, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_FIXED).is_some();
        if opened {
            self.held.remove(range.clone());
        }
        opened
    }

    /// Undoes [`Self::open`].
    pub fn close(&mut self, range: Range<u64>) {
        if map(range.start, range.end - range.start, libc::PROT_NONE, libc::MAP_FIXED).is_some() {
            self.held.insert(range);
        }
    }
}
