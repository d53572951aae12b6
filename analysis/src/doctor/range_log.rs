//! The ranges that each thread was in, so that a finding's calls get theirs without a second pass over the trace.

use super::site::Site;
use crate::follow::Seen;
use hiptape_formats::ids::{Seq, ThreadId};
use std::collections::VecDeque;
use std::sync::Arc;

/// It keeps so many of the first changes, where most allocations lie, and so many of the last.
const MAX_CHANGES: usize = 1 << 14;

/// After this call, the thread was in these.
type Change = (Seq, ThreadId, Box<[Arc<str>]>);

#[derive(Default)]
pub struct RangeLog {
    first: Vec<Change>,
    last: VecDeque<Change>,
    /// The first change between those that has been dropped.
    gap: Option<Seq>,
}

impl RangeLog {
    #[inline]
    pub fn follow(&mut self, seen: &Seen) {
        let (seq, ranges) = (seen.call.seq, &seen.process.ranges);
        let Some(thread) = ranges.changed_by(seq).map(|range| range.thread) else { return };
        let change = (seq, thread, ranges.around(thread).map(|range| range.name.clone()).collect());
        if self.first.len() < MAX_CHANGES {
            return self.first.push(change);
        }
        if self.last.len() == MAX_CHANGES {
            self.gap = self.gap.or(self.last.pop_front().map(|(seq, ..)| seq));
        }
        self.last.push_back(change);
    }

    /// From the outside in. `None` if that has been forgotten.
    pub fn around(&self, site: &Site) -> Option<Vec<String>> {
        let is_latest = |(seq, thread, _): &&Change| *seq < site.seq && *thread == site.thread;
        let change = match self.last.iter().rfind(is_latest) {
            None if self.gap.is_some_and(|gap| gap < site.seq) => return None,
            change => change.or_else(|| self.first.iter().rfind(is_latest)),
        };
        Some(change.iter().flat_map(|(.., names)| names).map(|name| name.to_string()).collect())
    }
}
