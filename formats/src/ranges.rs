//! A set of addresses, held as disjoint ranges.

use rangemap::RangeSet;
use std::ops::Range;

/// Unlike the set inside it, it takes empty ranges, which a trace can hold anywhere.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranges(RangeSet<u64>);

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    /// The whole range that holds an address.
    pub fn find(&self, address: u64) -> Option<Range<u64>> {
        self.0.get(&address).cloned()
    }

    pub fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.insert(range);
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.remove(range);
        }
    }

    /// The parts of `range` that are in the set, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = range;
        let parts = self.0.overlapping(range).map(move |found| found.start.max(start)..found.end.min(end));
        parts.filter(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn outside(&self, range: Range<u64>) -> Vec<Range<u64>> {
        if range.is_empty() { Vec::new() } else { self.0.gaps(&range).collect() }
    }
}

impl Extend<Range<u64>> for Ranges {
    fn extend<T: IntoIterator<Item = Range<u64>>>(&mut self, ranges: T) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<T: IntoIterator<Item = Range<u64>>>(ranges: T) -> Self {
        let mut set = Self::default();
        set.extend(ranges);
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn behaves_like_a_set_of_addresses(
            edits in proptest::collection::vec((any::<bool>(), 0..64u64, 0..64u64), 0..12),
            start in 0..64u64,
            end in 0..64u64,
        ) {
            let (mut ranges, mut members) = (Ranges::default(), [false; 64]);
            for (insert, start, end) in edits {
                if insert { ranges.insert(start..end) } else { ranges.remove(start..end) }
                (start..end).for_each(|address| members[address as usize] = insert);
            }
            let (inside, outside): (Vec<_>, Vec<_>) = (start..end).partition(|&address| members[address as usize]);
            prop_assert_eq!(ranges.within(start..end).flatten().collect::<Vec<_>>(), inside);
            prop_assert_eq!(ranges.outside(start..end).into_iter().flatten().collect::<Vec<_>>(), outside);
        }
    }
}
