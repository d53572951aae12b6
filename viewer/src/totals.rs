//! Totals and percentiles for each function, kernel and kind of copy, in memory that does not grow with the trace.

use crate::filter::Filter;
use crate::follow::{Seen, Subject};
use crate::source::Source;
use hiptape_formats::ids::Seq;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Each doubling has 2^5 buckets, so a percentile is within 1.6% of the truth.
const PRECISION: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Total {
    pub count: u64,
    pub errors: u64,
    pub bytes: u64,
    /// How many of them have a duration, and what those moved.
    pub timed: u64,
    pub timed_bytes: u64,
    pub total_ns: u64,
    /// The call that took longest, or the work and its place in its call. The first, if none has a duration.
    pub longest: (Seq, Option<u32>),
    min_ns: u64,
    max_ns: u64,
    buckets: FxHashMap<u16, u64>,
}

impl Total {
    fn add(&mut self, place: (Seq, Option<u32>), duration_ns: Option<u64>, bytes: u64, is_error: bool) {
        if self.count == 0 || duration_ns > Some(self.max_ns) {
            self.longest = place;
        }
        self.count += 1;
        self.errors += u64::from(is_error);
        self.bytes = self.bytes.saturating_add(bytes);
        let Some(ns) = duration_ns else { return };
        self.time(1, ns, bytes, [ns, ns]);
        let shift = ns.max(1).ilog2().saturating_sub(PRECISION);
        *self.buckets.entry((shift << (PRECISION + 1)) as u16 | (ns >> shift) as u16).or_default() += 1;
    }

    fn time(&mut self, timed: u64, total_ns: u64, bytes: u64, [min_ns, max_ns]: [u64; 2]) {
        self.min_ns = if self.timed == 0 { min_ns } else { self.min_ns.min(min_ns) };
        self.max_ns = self.max_ns.max(max_ns);
        self.timed += timed;
        self.total_ns = self.total_ns.saturating_add(total_ns);
        self.timed_bytes = self.timed_bytes.saturating_add(bytes);
    }

    fn merge(&mut self, other: &Self) {
        if self.count == 0 || other.max_ns > self.max_ns {
            self.longest = other.longest;
        }
        self.count += other.count;
        self.errors += other.errors;
        self.bytes = self.bytes.saturating_add(other.bytes);
        if other.timed > 0 {
            self.time(other.timed, other.total_ns, other.timed_bytes, [other.min_ns, other.max_ns]);
        }
        other.buckets.iter().for_each(|(bucket, count)| *self.buckets.entry(*bucket).or_default() += count);
    }

    fn times(&self) -> Option<Times> {
        let mean = self.total_ns.checked_div(self.timed)?;
        let sorted: BTreeMap<_, _> = self.buckets.iter().collect();
        let percentile = |percent: u64| {
            let (rank, mut below) = ((self.timed * percent).div_ceil(100), 0);
            let bucket = sorted.iter().find(|(_, count)| {
                below += **count;
                below >= rank
            });
            let bucket = bucket.map_or(0, |(bucket, _)| u64::from(**bucket));
            let (shift, leading) = (bucket >> (PRECISION + 1), bucket % (2 << PRECISION));
            ((leading << shift) + (1 << shift) / 2).clamp(self.min_ns, self.max_ns)
        };
        let [p50, p90, p99] = [50, 90, 99].map(percentile);
        Some(Times { total: self.total_ns, mean, min: self.min_ns, p50, p90, p99, max: self.max_ns })
    }
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    pub total: u64,
    pub mean: u64,
    pub min: u64,
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub max: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Kernels,
    Copies,
    Functions,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub group: Group,
    pub subject: Subject,
    pub name: String,
    pub total: Total,
    /// `None` if none of them has a duration.
    pub times: Option<Times>,
}

#[derive(Clone, Debug, Default)]
pub struct Totals(FxHashMap<Subject, Total>);

impl Totals {
    pub fn add(&mut self, seen: &Seen, filter: &Filter) {
        if filter.passes_call(seen) {
            let total = self.0.entry(Subject::Function(seen.call.function)).or_default();
            total.add((seen.call.seq, None), seen.call.duration_ns(), 0, seen.is_error());
        }
        for (work, index) in seen.work.iter().zip(0..).filter(|(work, _)| filter.passes_work(seen, work)) {
            self.0.entry(work.subject).or_default().add(
                (seen.call.seq, Some(index)),
                work.duration_ns(),
                work.bytes,
                false,
            );
        }
    }

    /// By group, the longest first. Kernels of one name, from several processes or modules, make one row.
    pub fn rows(&self, source: &Source) -> Vec<Row> {
        let mut rows = BTreeMap::new();
        for (&subject, total) in &self.0 {
            let group = match subject {
                Subject::Function(_) => Group::Functions,
                Subject::Kernel(_) => Group::Kernels,
                Subject::Copy { .. } | Subject::UnknownCopy | Subject::Fill => Group::Copies,
            };
            rows.entry((group, subject.name(source))).or_insert((subject, Total::default())).1.merge(total);
        }
        let row = |((group, name), (subject, total)): (_, (_, Total))| Row {
            group,
            subject,
            name,
            times: total.times(),
            total,
        };
        let mut rows: Vec<Row> = rows.into_iter().map(row).collect();
        rows.sort_by_key(|row| (row.group, std::cmp::Reverse((row.total.total_ns, row.total.count))));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_their_stated_error() {
        let mut total = Total::default();
        (1..=10_000).for_each(|us| total.add(Default::default(), Some(us * 1000), 0, false));
        total.add(Default::default(), None, 0, false);
        let times = total.times().unwrap();
        for (found, exact) in [(times.p50, 5_000_000), (times.p90, 9_000_000), (times.p99, 9_900_000)] {
            assert!(found.abs_diff(exact) * 1000 <= exact * 16, "{found} for {exact}");
        }
        assert_eq!((total.count, times.min, times.mean, times.max), (10_001, 1000, 5_000_500, 10_000_000));
    }
}
