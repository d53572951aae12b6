//! A tiny allocation of HIP's that stands for one whose bytes lie elsewhere.

use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Twin {
    pub live: Range<u64>,
}

impl Twin {
    fn size(&self) -> u64 {
        self.live.end - self.live.start
    }

    /// What stands for an address in the allocation `whole`: the start for the start, and else a place inside.
    pub fn address(&self, whole: &Range<u64>, recorded: u64) -> u64 {
        let offset = recorded - whole.start;
        self.live.start + if self.size() >= whole.end - whole.start { offset } else { offset.min(1) }
    }

    /// What stands for a count of bytes from there: one that ends before the end, at it or past it alike.
    pub fn count(&self, whole: &Range<u64>, recorded: u64, count: u64) -> u64 {
        let (left, left_here) = (whole.end - recorded, self.live.end - self.address(whole, recorded));
        match count.checked_sub(left) {
            Some(excess) => left_here.saturating_add(excess),
            None => count.min(left_here - 1),
        }
    }

    /// An address from which a copy or a fill overruns the twin as it did the allocation.
    pub fn as_near_the_end(&self, whole: &Range<u64>, recorded: u64) -> u64 {
        self.live.end - (whole.end - recorded).min(self.size())
    }
}
