//! The recorded addresses that are others here, and the translation of pointers to them.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges of addresses, each with where it starts on the other side. One that starts inside another cuts that short.
#[derive(Clone, Default)]
pub struct Shifts {
    by_start: BTreeMap<u64, (u64, u64)>,
}

impl Shifts {
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    pub fn insert(&mut self, from: Range<u64>, to: u64) {
        self.by_start.insert(from.start, (from.end, to));
    }

    pub fn remove(&mut self, start: u64) {
        self.by_start.remove(&start);
    }

    pub fn remove_all_to(&mut self, target: u64) {
        self.by_start.retain(|_, (_, to)| *to != target);
    }

    /// The range that an address lies in or just behind, and where that starts on the other side.
    pub fn around(&self, address: u64) -> Option<(Range<u64>, u64)> {
        let (&start, &(end, to)) = self.by_start.range(..=address).next_back()?;
        (address <= end).then_some((start..end, to))
    }

    /// Where a range starts on the other side, if all of it is there.
    pub fn shift(&self, range: &Range<u64>) -> Option<u64> {
        let (around, to) = self.around(range.start).filter(|(around, _)| range.end <= around.end)?;
        Some(to + (range.start - around.start))
    }

    pub fn reversed(&self) -> Self {
        let back = |(&start, &(end, to)): (&u64, &(u64, u64))| (to, (to.saturating_add(end - start), start));
        Self { by_start: self.by_start.iter().map(back).collect() }
    }

    /// The lowest and the highest address that can be shifted.
    pub fn limits(&self) -> Option<(u64, u64)> {
        Some((*self.by_start.first_key_value()?.0, self.by_start.last_key_value()?.1.0))
    }
}
