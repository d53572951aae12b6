//! A set of addresses, held as disjoint ranges.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranges {
    /// From each start to its end. No two touch.
    ends: BTreeMap<u64, u64>,
}

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.ends.iter().map(|(&start, &end)| start..end)
    }

    /// The whole range that holds an address.
    pub fn find(&self, address: u64) -> Option<Range<u64>> {
        self.ends
            .range(..=address)
            .next_back()
            .map(|(&start, &end)| start..end)
            .filter(|found| found.contains(&address))
    }

    pub fn insert(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) =
            self.ends.range(..=range.end).next_back().filter(|(_, end)| **end >= range.start)
        {
            self.ends.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.ends.insert(range.start, range.end);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, &end)) = self.ends.range(..range.end).next_back().filter(|(_, end)| **end > range.start)
        {
            self.ends.remove(&start);
            self.ends.extend([(start, range.start), (range.end, end)].into_iter().filter(|(start, end)| start < end));
        }
    }

    /// The parts of `range` that are in the set, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let first = self.find(range.start).map_or(range.start, |found| found.start);
        let touching = self.ends.range(first..range.end.max(first));
        touching.map(move |(&start, &end)| start.max(range.start)..end.min(range.end)).filter(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn outside(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut start = range.start;
        let stops = self.within(range.clone()).chain(std::iter::once(range.end..range.end));
        stops.map(|stop| std::mem::replace(&mut start, stop.end)..stop.start).filter(|gap| !gap.is_empty()).collect()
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
