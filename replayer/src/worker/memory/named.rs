//! The parts of large allocations that calls name. Kernels may well touch other parts too.

use super::pages::{BLOCK, round_out};
use hiptape_formats::ranges::Ranges;
use hiptape_state::pointers;
use std::ops::Range;

/// A smaller allocation counts as named all through.
const LARGE: u64 = 32 << 20;
/// A pointer stands for so many bytes at least.
const REACH: u64 = BLOCK;

#[derive(Default)]
pub struct Named {
    /// In whole blocks.
    unnamed: Ranges,
    named: Ranges,
}

impl Named {
    pub fn allocate(&mut self, range: &Range<u64>) {
        if range.end - range.start >= LARGE {
            // Its first and last block may hold its neighbours too.
            let blocks = round_out(range, BLOCK);
            self.unnamed.extend(self.named.outside(blocks.start + BLOCK..blocks.end - BLOCK));
        }
    }

    pub fn name(&mut self, range: &Range<u64>) {
        if !self.unnamed.is_empty() && !range.is_empty() {
            let blocks = round_out(range, BLOCK);
            self.named.extend(self.unnamed.within(blocks.clone()));
            self.unnamed.remove(blocks);
        }
    }

    #[inline]
    pub fn name_pointers(&mut self, arguments: &[u8]) {
        if !self.unnamed.is_empty() {
            for (_, pointer) in pointers::packed(arguments) {
                let reach = pointer..pointer.saturating_add(REACH);
                if self.unnamed.within(reach.clone()).next().is_some() {
                    self.name(&reach);
                }
            }
        }
    }

    pub fn is_all(&self) -> bool {
        self.unnamed.is_empty()
    }

    /// The named parts of an allocation, if the rest is worth leaving out.
    pub fn parts_of(&self, range: &Range<u64>) -> Option<Vec<Range<u64>>> {
        let unnamed: u64 = self.unnamed.within(range.clone()).map(|part| part.end - part.start).sum();
        let has_ends = [range.start, range.end - 1].iter().all(|&end| self.unnamed.find(end).is_none());
        (has_ends && unnamed >= LARGE / 2).then(|| self.unnamed.outside(range.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_the_ends_and_what_calls_name() {
        let (at, mut named) = (|block: u64| 0x7f00_0000_0000 + block * BLOCK, Named::default());
        named.allocate(&(at(0)..at(100)));
        named.name(&(at(10) + 1..at(12)));
        named.name_pointers(&(at(50) + 8).to_le_bytes());
        // A later allocation in its place leaves those named.
        named.allocate(&(at(0)..at(100)));
        let parts = [(0, 1), (10, 12), (50, 52), (99, 100)].map(|(start, end)| at(start)..at(end));
        assert_eq!(named.parts_of(&(at(0)..at(100))), Some(parts.into()));
        assert_eq!(named.parts_of(&(at(0)..at(4))), None);
    }
}
