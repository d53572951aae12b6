//! Finds the bytes that changed in host memory, by comparing it with a copy.
//! Page guards would fight the program's own signal handlers, and make read(2) into those pages fail.

use crate::arena::HUGE_PAGE;
use crate::live::Live;
use std::ops::Range;

/// Memory is compared in pieces of this size, first large and then small. The replay sees which bytes differ in one.
const COARSE: usize = 4096;
pub const FINE: usize = 32;
static ZEROS: [u8; COARSE] = [0; _];

#[derive(Default)]
pub struct Shadow {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Shadow {
    pub fn of(range: &Range<u64>, live: &Live) -> Option<Self> {
        let memory = live.range(range)?;
        let mut bytes = vec![0; memory.len()];
        let (skipped, len) = (bytes.as_ptr().align_offset(HUGE_PAGE), bytes.len());
        if let Some(aligned) = bytes.get_mut(skipped..).filter(|_| len > 2 * HUGE_PAGE) {
            // SAFETY: the range is our own, and the advice changes none of its bytes.
            unsafe {
                libc::madvise(aligned.as_mut_ptr().cast(), aligned.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
            };
        }
        // The copy of a pool that is mostly unused takes little room, and is quick to read.
        let pages = bytes.chunks_mut(COARSE).zip(memory.chunks(COARSE));
        pages.filter(|(_, new)| **new != ZEROS[..new.len()]).for_each(|(own, new)| own.copy_from_slice(new));
        Some(Self { start: range.start, bytes })
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes.len() as u64
    }

    pub fn slice(&self, range: &Range<u64>) -> &[u8] {
        &self.bytes[(range.start - self.start) as usize..(range.end - self.start) as usize]
    }

    /// Catches up with the part of the memory in `within`. Returns the ranges that had changed.
    pub fn refresh(&mut self, within: &Range<u64>, live: &Live) -> Vec<Range<u64>> {
        let within = within.start.max(self.start)..within.end.min(self.range().end);
        let Some(memory) = (!within.is_empty()).then(|| live.range(&within)).flatten() else { return Vec::new() };
        let own = &mut self.bytes[(within.start - self.start) as usize..][..memory.len()];
        let mut changed: Vec<Range<u64>> = Vec::new();
        let pages = own.chunks_mut(COARSE).zip(memory.chunks(COARSE)).enumerate().filter(|(_, (old, new))| old != new);
        for (page, (old, new)) in pages {
            for (piece, (old, new)) in
                old.chunks_mut(FINE).zip(new.chunks(FINE)).enumerate().filter(|(_, (old, new))| old != new)
            {
                old.copy_from_slice(new);
                let start = within.start + (page * COARSE + piece * FINE) as u64;
                match changed.last_mut().filter(|last| last.end == start) {
                    Some(last) => last.end += old.len() as u64,
                    None => changed.push(start..start + old.len() as u64),
                }
            }
        }
        changed
    }
}
