//! Totals and percentiles for each function, kernel and kind of copy, in memory that does not grow with the trace.

use crate::filter::Filter;
use crate::follow::{Seen, Subject};
use crate::source::Source;
use hiptape_formats::ids::{FunctionId, Seq, SymbolId};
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
    buckets: Buckets,
}

/// How many durations fell into each bucket from `first` on.
#[derive(Clone, Debug, Default)]
struct Buckets {
    first: usize,
    counts: Vec<u64>,
}

impl Buckets {
    #[inline]
    fn index_of(ns: u64) -> usize {
        let shift = (ns | 1 << PRECISION).ilog2() - PRECISION;
        ((shift << PRECISION) as u64 + (ns >> shift)) as usize
    }

    fn middle_of(index: usize) -> u64 {
        let shift = (index >> PRECISION).saturating_sub(1);
        (((index - (shift << PRECISION)) as u64) << shift) + (1 << shift) / 2
    }

    #[inline]
    fn add(&mut self, index: usize, count: u64) {
        match self.counts.get_mut(index.wrapping_sub(self.first)) {
            Some(known) => *known += count,
            None => self.add_outside(index, count),
        }
    }

    #[cold]
    fn add_outside(&mut self, index: usize, count: u64) {
        let before = if self.counts.is_empty() { index } else { self.first };
        self.first = before.min(index);
        self.counts.splice(0..0, std::iter::repeat_n(0, before - self.first));
        self.counts.resize(self.counts.len().max(index - self.first + 1), 0);
        self.counts[index - self.first] = count;
    }

    fn iter(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first..).zip(self.counts.iter().copied())
    }
}

impl Total {
    #[inline(always)]
    pub(crate) fn add(&mut self, place: (Seq, Option<u32>), duration_ns: Option<u64>, bytes: u64, is_error: bool) {
        if self.count == 0 || duration_ns > Some(self.max_ns) {
            self.longest = place;
        }
        self.count += 1;
        self.errors += u64::from(is_error);
        self.bytes = self.bytes.saturating_add(bytes);
        let Some(ns) = duration_ns else { return };
        self.time(1, ns, bytes, [ns, ns]);
        self.buckets.add(Buckets::index_of(ns), 1);
    }

    fn time(&mut self, timed: u64, total_ns: u64, bytes: u64, [min_ns, max_ns]: [u64; 2]) {
        self.min_ns = if self.timed == 0 { min_ns } else { self.min_ns.min(min_ns) };
        self.max_ns = self.max_ns.max(max_ns);
        self.timed += timed;
        self.total_ns = self.total_ns.saturating_add(total_ns);
        self.timed_bytes = self.timed_bytes.saturating_add(bytes);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        if self.count == 0 || other.max_ns > self.max_ns {
            self.longest = other.longest;
        }
        self.count += other.count;
        self.errors += other.errors;
        self.bytes = self.bytes.saturating_add(other.bytes);
        if other.timed > 0 {
            self.time(other.timed, other.total_ns, other.timed_bytes, [other.min_ns, other.max_ns]);
        }
        other.buckets.iter().for_each(|(index, count)| self.buckets.add(index, count));
    }

    pub(crate) fn times(&self) -> Option<Times> {
        let mean = self.total_ns.checked_div(self.timed)?;
        let percentile = |percent: u64| {
            let (rank, mut below) = ((self.timed * percent).div_ceil(100), 0);
            let bucket = self.buckets.iter().find(|(_, count)| {
                below += count;
                below >= rank
            });
            bucket.map_or(0, |(index, _)| Buckets::middle_of(index)).clamp(self.min_ns, self.max_ns)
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
    Lines,
    Ranges,
    /// Gaps in the GPUs' work, by what the CPU was doing.
    Idle,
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

impl Row {
    pub fn new(group: Group, subject: Subject, name: String, total: Total) -> Self {
        Self { group, subject, name, times: total.times(), total }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// By the function's id.
    functions: Vec<Total>,
    kernels: FxHashMap<SymbolId, Total>,
    work: FxHashMap<Subject, Total>,
}

impl Totals {
    #[inline(always)]
    pub fn add(&mut self, seen: &Seen, filter: &Filter) {
        if filter.is_empty() || filter.passes_call(seen) {
            let index = seen.call.function.index();
            if index >= self.functions.len() {
                self.functions.resize_with(index + 1, Total::default);
            }
            let total = &mut self.functions[index];
            total.add((seen.call.seq, None), seen.call.duration_ns(), 0, seen.is_error());
        }
        for (work, index) in
            seen.work.iter().zip(0..).filter(|(work, _)| filter.is_empty() || filter.passes_work(seen, work))
        {
            let total = match work.subject {
                Subject::Kernel(Some(symbol)) => self.kernels.entry(symbol).or_default(),
                subject => self.work.entry(subject).or_default(),
            };
            total.add((seen.call.seq, Some(index)), work.duration_ns(), work.bytes, false);
        }
    }

    /// By group, the longest first. Kernels of one name, from several processes or modules, make one row.
    pub fn rows(&self, source: &Source) -> Vec<Row> {
        let mut rows = BTreeMap::new();
        let functions = (0..).map(|id| Subject::Function(FunctionId(id))).zip(&self.functions);
        let kernels = self.kernels.iter().map(|(symbol, total)| (Subject::Kernel(Some(*symbol)), total));
        let work = kernels.chain(self.work.iter().map(|(subject, total)| (*subject, total)));
        for (subject, total) in functions.filter(|(_, total)| total.count > 0).chain(work) {
            let group = match subject {
                Subject::Function(_) => Group::Functions,
                Subject::Kernel(_) | Subject::Collective(_) => Group::Kernels,
                Subject::Copy { .. } | Subject::UnknownCopy | Subject::Fill => Group::Copies,
            };
            rows.entry((group, subject.name(source))).or_insert((subject, Total::default())).1.merge(total);
        }
        let row = |((group, name), (subject, total))| Row::new(group, subject, name, total);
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
