//! Finds the pointers that lead to memory which both the CPU and the GPU can use.

use hiptape_formats::code::KernelArg;
use hiptape_state::{Allocations, pointers};
use std::ops::Range;

/// Shared memory, and where in it a pointer leads.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub range: Range<u64>,
    pub pointer: u64,
}

impl Target {
    pub fn whole(range: Range<u64>) -> Self {
        Self { pointer: range.start, range }
    }

    /// One for each piece of shared memory that an address can lead to.
    pub fn near(address: u64, allocations: &Allocations) -> impl Iterator<Item = Self> {
        let pointer = allocations.unalias(address);
        let target = move |range: Range<u64>| match range.contains(&pointer) {
            true => Self { range, pointer },
            false => Self::whole(range),
        };
        allocations.shared_near(address).map(target)
    }
}

#[derive(Default)]
pub struct Candidates {
    /// From the lowest to the highest address of any shared allocation, which most words in a buffer lie outside.
    bounds: Range<u64>,
}

impl Candidates {
    pub fn add(&mut self, range: Range<u64>) {
        self.bounds = if self.bounds.is_empty() {
            range
        } else {
            self.bounds.start.min(range.start)..self.bounds.end.max(range.end)
        };
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bounds.is_empty()
    }

    /// What the whole words in `bytes`, which lie at `address`, point into: each piece of memory once.
    pub fn in_buffer(&self, address: u64, bytes: &[u8], allocations: &Allocations) -> Vec<Target> {
        let mut found = self.pointed_at(pointers::aligned(address, bytes), allocations, |_, _| true);
        found.dedup_by_key(|target| target.range.start);
        found
    }

    /// What a kernel's arguments point at. They can be packed. Two numbers side by side spell some address now and then,
    /// as a float and a loop counter will, so they count only if they spell an allocation's very start.
    pub fn in_arguments(&self, bytes: &[u8], layout: &[KernelArg], allocations: &Allocations) -> Vec<Target> {
        let is_one_argument =
            |at: usize| layout.iter().any(|arg| arg.range().contains(&at) && arg.range().contains(&(at + 7)));
        self.pointed_at(pointers::packed(bytes), allocations, |at, is_start| {
            is_start || layout.is_empty() || is_one_argument(at)
        })
    }

    /// `counts` is given a pointer's offset, and whether it points at its allocation's start.
    fn pointed_at(
        &self,
        words: impl Iterator<Item = (usize, u64)>,
        allocations: &Allocations,
        counts: impl Fn(usize, bool) -> bool,
    ) -> Vec<Target> {
        let mut found = Vec::new();
        if self.is_empty() {
            return found;
        }
        words.filter(|(_, address)| self.bounds.contains(address)).for_each(|(at, address)| {
            let targets = Target::near(address, allocations);
            targets.filter(|target| counts(at, target.range.start == address)).for_each(|target| found.push(target))
        });
        found.sort_unstable_by_key(|target| target.pointer);
        found.dedup();
        found
    }
}
