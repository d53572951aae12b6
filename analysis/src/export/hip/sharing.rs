//! Host memory that kernels can reach.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(super) struct Sharing {
    /// By their starts, with the time of the first work since each was last at rest.
    pub watched: BTreeMap<u64, (u64, Option<u64>)>,
    /// The addresses at which streams wait for a value.
    pub flags: BTreeSet<u64>,
    /// When the last wait for a whole device began.
    pub last_wait_ns: u64,
    pub is_used: bool,
}

impl Sharing {
    pub fn work_is_queued(&mut self, time_ns: u64) {
        self.watched.values_mut().for_each(|(_, since_ns)| _ = since_ns.get_or_insert(time_ns));
    }

    pub fn forget(&mut self, range: Range<u64>) {
        self.watched.extract_if(range, |_, _| true).count();
    }

    pub fn find(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &(end, _)) = self.watched.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    pub fn watch(&mut self, range: Range<u64>) {
        let first = self.find(range.start).map_or(range.start, |old| old.start);
        self.forget(first..range.end);
        self.watched.insert(range.start, (range.end, None));
        self.is_used = true;
    }
}
