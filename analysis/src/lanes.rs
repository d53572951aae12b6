//! The spans of each lane. Past a budget, neighbouring spans are folded into one, so memory stays flat.

use crate::filter::Filter;
use crate::follow::{Seen, StreamId, Subject};
use crate::ranges::{self, RangeLevel};
use hiptape_formats::ids::{ProcessId, Seq, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

const MAX_SPANS: usize = 200_000;
const MAX_LEVELS: u8 = 16;
/// Work may start in another order than it was queued in, by up to this many spans.
const MAX_DISORDER: usize = 256;
/// An outline's grain is so many times as coarse.
const OUTLINE_SHARE: u64 = 16;
/// Several for each column of a wide screen that shows a fifth of the time.
const FOLDS_IN_A_TIME: u64 = 1 << 13;
/// The end of a call that has none.
pub const OPEN: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Thread(ThreadId),
    Stream(StreamId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// A thread's roctx ranges, which lie above its calls.
    Range(RangeLevel),
    /// A call's depth, or how many other spans of the stream overlap it.
    Stacked(u8),
    /// Work with no device time, as an instant at the call that queued it.
    Queued,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub process: ProcessId,
    pub owner: Owner,
    pub level: Level,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sums {
    pub busy_ns: u64,
    pub count: u64,
    pub errors: u32,
}

impl Sums {
    fn plus(self, other: Self) -> Self {
        let (busy_ns, errors) = (self.busy_ns.wrapping_add(other.busy_ns), self.errors.wrapping_add(other.errors));
        Self { busy_ns, count: self.count + other.count, errors }
    }

    fn minus(self, other: Self) -> Self {
        let (busy_ns, errors) = (self.busy_ns.wrapping_sub(other.busy_ns), self.errors.wrapping_sub(other.errors));
        Self { busy_ns, count: self.count - other.count, errors }
    }
}

/// One call or piece of work, or a fold of several.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
    /// The first and the last call behind it.
    pub seqs: [Seq; 2],
    /// Its place in its call's work. A range counts as the work of the call that ended it, or else began it.
    pub work: Option<u32>,
    /// That of a fold's longer members.
    pub subject: Subject,
    pub sums: Sums,
}

impl Span {
    pub fn is_fold(&self) -> bool {
        self.sums.count > 1
    }

    fn absorb(&mut self, next: &Self) {
        if next.sums.busy_ns / next.sums.count > self.sums.busy_ns / self.sums.count {
            self.subject = next.subject;
        }
        self.end_ns = self.end_ns.max(next.end_ns);
        self.seqs = [self.seqs[0].min(next.seqs[0]), self.seqs[1].max(next.seqs[1])];
        self.sums = self.sums.plus(next.sums);
    }

    /// `seq` is the last call that changed the range.
    pub fn of_range(process: ProcessId, range: &ranges::Range, seq: Seq) -> (LaneId, Self) {
        let sums = Sums { busy_ns: range.duration_ns().unwrap_or(0), count: 1, errors: 0 };
        let (start_ns, subject) = (range.start_ns, Subject::Function(range.function));
        let end_ns = range.end_ns.map_or(OPEN, |end_ns| end_ns.max(start_ns.saturating_add(1)));
        let id = LaneId { process, owner: Owner::Thread(range.thread), level: Level::Range(range.place) };
        (id, Self { start_ns, end_ns, seqs: [seq; 2], work: Some(0), subject, sums })
    }

    /// Gives the spans of a call and its work that pass the filter. All timed work is on level 0 still.
    pub fn of_call(seen: &Seen, filter: &Filter, mut visit: impl FnMut(LaneId, Self)) {
        let call = &seen.call;
        let mut emit = |owner, level, time: Range<u64>, work, subject, errors| {
            let sums = Sums { busy_ns: if time.end == OPEN { 0 } else { time.end - time.start }, count: 1, errors };
            let span = Self { start_ns: time.start, end_ns: time.end, seqs: [call.seq; 2], work, subject, sums };
            visit(LaneId { process: seen.process_id, owner, level }, span);
        };
        if filter.passes_call(seen) {
            let level = Level::Stacked(call.depth.min(u16::from(MAX_LEVELS) - 1) as u8);
            let time = call.start_ns..call.exit.map_or(OPEN, |exit| exit.end_ns);
            emit(
                Owner::Thread(call.thread),
                level,
                time,
                None,
                Subject::Function(call.function),
                seen.is_error().into(),
            );
        }
        // No GPU ran a checkpoint's work.
        let work = if seen.is_in_checkpoint() { &[] } else { seen.work };
        for (work, index) in work.iter().zip(0..).filter(|(work, _)| filter.passes_work(seen, work)) {
            let (level, time) = match work.ran_ns.clone() {
                Some(ran) => (Level::Stacked(0), ran),
                None => (Level::Queued, call.start_ns..call.start_ns.saturating_add(1)),
            };
            emit(Owner::Stream(work.stream), level, time, Some(index), work.subject, 0);
        }
    }
}

/// Spans in order, none overlapping another.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    spans: Vec<Span>,
    /// The sums of all spans before each.
    before: Vec<Sums>,
    /// In a lane of ranges, the name of each that is not folded, by its call.
    names: FxHashMap<Seq, Arc<str>>,
}

impl Lane {
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn name(&self, span: &Span) -> Option<&Arc<str>> {
        self.names.get(&span.seqs[0]).filter(|_| !span.is_fold())
    }

    /// The span of a call, or the fold that holds it. Only a thread's spans are in the order of their calls.
    pub fn of_call(&self, seq: Seq) -> Option<&Span> {
        self.spans.get(self.spans.partition_point(|span| span.seqs[1] < seq)).filter(|span| span.seqs[0] <= seq)
    }

    /// The indices of the spans that overlap a time.
    pub fn overlapping(&self, time: &Range<u64>) -> Range<usize> {
        let first = self.spans.partition_point(|span| span.end_ns <= time.start && span.start_ns < time.start);
        first..self.spans.partition_point(|span| span.start_ns < time.end).max(first)
    }

    /// The sums of the spans that overlap a time, of whose busy time only the part inside it counts.
    pub fn sums(&self, time: &Range<u64>) -> Sums {
        let found = self.overlapping(time);
        if found.is_empty() {
            return Sums::default();
        }
        let (first, last) = (&self.spans[found.start], &self.spans[found.end - 1]);
        let mut sums = self.before[found.end - 1].plus(last.sums).minus(self.before[found.start]);
        for span in [first, last].into_iter().take(found.len()) {
            let inside = span.end_ns.min(time.end).saturating_sub(span.start_ns.max(time.start));
            let share = if span.is_fold() {
                span.sums.busy_ns as f64 / (span.end_ns - span.start_ns).max(1) as f64
            } else {
                1.0
            };
            sums.busy_ns = sums.busy_ns.wrapping_sub(span.sums.busy_ns).wrapping_add((inside as f64 * share) as u64);
        }
        sums
    }

    pub fn nearest(&self, time_ns: u64) -> Option<&Span> {
        let next = self.spans.partition_point(|span| span.start_ns <= time_ns);
        let distance = |span: &&Span| span.start_ns.saturating_sub(time_ns).max(time_ns.saturating_sub(span.end_ns));
        self.spans[next.saturating_sub(1)..(next + 1).min(self.spans.len())].iter().min_by_key(distance)
    }

    fn folded(&self, grain_ns: u64) -> Self {
        let mut lane = Self::default();
        self.spans.iter().for_each(|span| _ = lane.insert(*span, grain_ns));
        let named = lane.spans.iter().filter_map(|span| Some((span.seqs[0], self.name(span)?.clone())));
        lane.names = named.collect();
        lane
    }

    /// Where a span fits without overlap.
    fn place_for(&self, span: &Span) -> Option<usize> {
        let later =
            self.spans.iter().rev().take(MAX_DISORDER).take_while(|other| other.start_ns >= span.end_ns).count();
        let at = self.spans.len() - later;
        self.spans[..at].last().is_none_or(|before| before.end_ns <= span.start_ns).then_some(at)
    }

    /// Returns how many spans it now has more.
    fn insert(&mut self, mut span: Span, grain_ns: u64) -> usize {
        let at = self.place_for(&span).unwrap_or(self.spans.len());
        let (len, is_last) = (self.spans.len(), at == self.spans.len());
        match self.spans[..at].last_mut() {
            Some(last) if last.end_ns == OPEN && last.start_ns < span.start_ns => {
                // A later call at its depth shows that the thread left it, by a longjmp.
                last.end_ns = span.start_ns;
                self.spans.push(span);
            }
            Some(last)
                if span.start_ns < last.end_ns && is_last || span.end_ns.saturating_sub(last.start_ns) < grain_ns =>
            {
                span.sums.busy_ns = span.sums.busy_ns.min(span.end_ns.saturating_sub(last.end_ns));
                last.absorb(&span);
            }
            _ => self.spans.insert(at, span),
        }
        self.before.truncate(at);
        for index in self.before.len()..self.spans.len() {
            let before = index.checked_sub(1).map(|last| self.before[last].plus(self.spans[last].sums));
            self.before.push(before.unwrap_or_default());
        }
        self.spans.len() - len
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lanes {
    lanes: BTreeMap<LaneId, Lane>,
    /// Neighbours that together last less than this are folded.
    grain_ns: u64,
    /// Once they must be folded at all, it is at least so coarsely.
    first_grain_ns: u64,
    len: usize,
}

impl Lanes {
    /// For no more than this time. Knowing that spares folding them again and again.
    pub fn within(time: &Range<u64>) -> Self {
        Self { first_grain_ns: (time.end - time.start) / FOLDS_IN_A_TIME, ..Self::default() }
    }

    pub fn grain_ns(&self) -> u64 {
        self.grain_ns
    }

    pub fn get(&self, id: LaneId) -> Option<&Lane> {
        self.lanes.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (LaneId, &Lane)> {
        self.lanes.iter().map(|(id, lane)| (*id, lane))
    }

    pub fn add_named(&mut self, (id, span): (LaneId, Span), name: Option<&Arc<str>>) {
        self.add(id, span);
        let lane = self.lanes.get_mut(&id).filter(|lane| lane.spans.last() == Some(&span));
        lane.zip(name).into_iter().for_each(|(lane, name)| _ = lane.names.insert(span.seqs[0], name.clone()));
    }

    /// Adds the range that a call ended, if it passes the filter and the test.
    pub fn add_ended_range(&mut self, seen: &Seen, filter: &Filter, test: impl Fn(&Span) -> bool) {
        if let Some(range) = ended_range(seen, filter) {
            let (id, span) = Span::of_range(seen.process_id, range, seen.call.seq);
            test(&span).then(|| self.add_named((id, span), Some(&range.name)));
        }
    }

    /// Timed work goes to the first level of its stream that has room.
    pub fn add(&mut self, mut id: LaneId, span: Span) {
        let mut lane = self.lanes.entry(id).or_default();
        while let (Owner::Stream(_), Level::Stacked(level)) = (id.owner, id.level)
            && level + 1 < MAX_LEVELS
            && lane.place_for(&span).is_none()
        {
            id.level = Level::Stacked(level + 1);
            lane = self.lanes.entry(id).or_default();
        }
        self.len += lane.insert(span, self.grain_ns);
        if self.len > MAX_SPANS + 4 * self.lanes.len() {
            self.coarsen();
        }
    }

    fn coarsen(&mut self) {
        while self.len > MAX_SPANS * 3 / 4 + 2 * self.lanes.len() && self.grain_ns < u64::MAX {
            self.grain_ns = self.grain_ns.saturating_mul(2).max(self.first_grain_ns).max(1000);
            self.lanes.values_mut().for_each(|lane| *lane = lane.folded(self.grain_ns));
            self.len = self.lanes.values().map(|lane| lane.spans.len()).sum();
        }
    }

    /// A copy with fewer spans, if there are many.
    pub fn outline(&self) -> Self {
        if self.len <= MAX_SPANS / OUTLINE_SHARE as usize {
            return self.clone();
        }
        let grain_ns = self.grain_ns.max(1000).saturating_mul(OUTLINE_SHARE);
        let lanes: BTreeMap<_, _> = self.iter().map(|(id, lane)| (id, lane.folded(grain_ns))).collect();
        Self { len: lanes.values().map(|lane| lane.spans.len()).sum(), lanes, grain_ns, ..Self::default() }
    }

    /// When the last span ended that has an end.
    pub fn end_ns(&self) -> u64 {
        let end = |span: &Span| if span.end_ns == OPEN { span.start_ns } else { span.end_ns };
        self.lanes.values().filter_map(|lane| lane.spans.last()).map(end).max().unwrap_or(0)
    }
}

pub fn ended_range<'a>(seen: &Seen<'a>, filter: &Filter) -> Option<&'a ranges::Range> {
    let range = seen.process.ranges.changed_by(seen.call.seq)?;
    (range.end_ns.is_some() && filter.passes_range(seen, range)).then_some(range)
}

/// The first time from `from_ns` on, between two spans, in which all of these lanes are idle for at least `least_ns`.
pub fn next_gap(lanes: &[&Lane], mut from_ns: u64, least_ns: u64) -> Option<Range<u64>> {
    loop {
        let horizon = from_ns.checked_add(least_ns.max(1))?;
        let split = |lane: &&Lane| lane.spans.partition_point(|span| span.start_ns < horizon);
        let busy_until = lanes.iter().filter_map(|lane| lane.spans[..split(lane)].last()).map(|span| span.end_ns).max();
        let resumes = || lanes.iter().filter_map(|lane| lane.spans.get(split(lane))).map(|span| span.start_ns).min();
        match busy_until {
            Some(end) if end > from_ns => from_ns = end,
            Some(end) if end == from_ns => return Some(end..resumes()?),
            // It began in a gap, so the next one is sought.
            _ => from_ns = resumes()?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAM: LaneId =
        LaneId { process: ProcessId(0), owner: Owner::Stream(StreamId::Null { device: 0 }), level: Level::Stacked(0) };

    fn lanes_of(times: impl IntoIterator<Item = Range<u64>>) -> Lanes {
        let mut lanes = Lanes::default();
        for time in times {
            let sums = Sums { busy_ns: time.end - time.start, count: 1, errors: 0 };
            let (start_ns, end_ns) = (time.start, time.end);
            lanes.add(STREAM, Span { start_ns, end_ns, seqs: [Seq(0); 2], work: None, subject: Subject::Fill, sums });
        }
        lanes
    }

    #[test]
    fn folding_bounds_the_spans_and_keeps_their_sums() {
        let lanes = lanes_of((0..1_000_000).map(|index| index * 100..index * 100 + 25));
        let lane = lanes.get(STREAM).unwrap();
        assert!(lane.spans.len() <= MAX_SPANS + 4);
        assert_eq!(lane.sums(&(0..u64::MAX)).count, 1_000_000);
        assert!(lane.sums(&(1_000_050..3_000_050)).busy_ns.abs_diff(500_000) < 100);
    }

    #[test]
    fn only_overlap_opens_a_level() {
        let lanes = lanes_of([50..60, 10..20, 15..30]);
        let starts = |(_, lane): (_, &Lane)| lane.spans.iter().map(|span| span.start_ns).collect::<Vec<_>>();
        assert_eq!(lanes.iter().map(starts).collect::<Vec<_>>(), [vec![10, 50], vec![15]]);
    }

    #[test]
    fn a_gap_is_idle_on_every_lane() {
        let lanes = lanes_of([10..20, 15..50, 52..60, 90..95]);
        let lanes: Vec<_> = lanes.iter().map(|(_, lane)| lane).collect();
        assert_eq!((next_gap(&lanes, 0, 10), next_gap(&lanes, 61, 10)), (Some(60..90), None));
    }
}
