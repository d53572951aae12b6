//! Cuts a process's run into steps. A step runs from the end of the last one's work to the end of its own.

use super::places::{PlaceId, Places};
use super::queueing::Form;
use super::rhythm::Rhythm;
use super::shares::{Activity, Busy, Shares};
use super::sweep::Ran;
use crate::units;
use hiptape_formats::ids::Seq;
use std::ops::Range;
use std::sync::Arc;

/// So many calls' work is kept until it is clear where the steps begin.
const MAX_BEATS: usize = 1 << 15;
/// Until the beats have been full so often, a longer period may still turn up.
const OPEN_ROUNDS: u64 = 8;
/// Of more steps only every second is listed, then every fourth, and so on.
const MAX_LISTED: usize = 1 << 14;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// From 1.
    pub number: u64,
    /// That of its range.
    pub name: Option<Arc<str>>,
    pub time: Range<u64>,
    /// The call that queued its first work.
    pub first: Seq,
    pub shares: Shares,
}

impl Step {
    pub fn duration_ns(&self) -> u64 {
        self.time.end - self.time.start
    }
}

#[derive(Clone, Debug)]
pub struct Steps {
    /// In order, and never empty. The first and the slowest are always among them.
    pub listed: Vec<Step>,
    pub count: u64,
    /// These leave out the first step, which compiles and loads, unless there is no other.
    pub steady: Shares,
    /// The indices of the median and the longest of those.
    pub typical: usize,
    pub slowest: usize,
}

impl Steps {
    /// `step 8 of 30`, or with the name of a range that has its own number, `"step 7" (8 of 30)`
    pub fn label(&self, step: &Step) -> String {
        let place = format!("{} of {}", units::count(step.number), units::count(self.count));
        step.name.as_ref().map_or_else(|| format!("step {place}"), |name| format!("\"{name}\" ({place})"))
    }

    /// The index of the last step that had begun by then.
    pub fn at(&self, time_ns: u64) -> Option<usize> {
        self.listed.partition_point(|step| step.time.start <= time_ns).checked_sub(1)
    }
}

/// A moment at which a step may begin.
#[derive(Clone)]
struct Beat {
    place: PlaceId,
    /// Which time this is for its place.
    number: u64,
    name: Option<Arc<str>>,
    seq: Seq,
    time_ns: u64,
    /// Since time 0.
    shares: Shares,
    kernels: u64,
}

/// The steps that begin at one place.
#[derive(Clone)]
struct Series {
    place: PlaceId,
    /// So many of its first times are no steps.
    early: u64,
    listed: Vec<Step>,
    /// One in 2^this is listed.
    thinnings: u32,
    slowest: Option<Step>,
    steady: Shares,
    count: u64,
    open: Option<Beat>,
    /// The beats of the open step, and the beats and kernels of the one before it.
    beats: u64,
    usual: (u64, u64),
    /// Where the open step ends if no other follows it.
    end: Option<Beat>,
}

impl Series {
    fn new(place: PlaceId, early: u64) -> Self {
        let (listed, thinnings, slowest, steady, count, open, beats, usual, end) = Default::default();
        Self { place, early, listed, thinnings, slowest, steady, count, open, beats, usual, end }
    }

    fn add(&mut self, beat: Beat) {
        self.beats += 1;
        if beat.place == self.place && beat.number > self.early {
            self.close(&beat);
            (self.open, self.beats, self.end) = (Some(Beat { number: beat.number - self.early, ..beat }), 0, None);
        } else if let Some(open) = self.open.as_ref().filter(|_| self.end.is_none())
            && self.beats >= self.usual.0
            && beat.kernels - open.kernels >= self.usual.1
        {
            self.end = Some(beat);
        }
    }

    fn close(&mut self, end: &Beat) {
        let Some(Beat { number, name, seq, time_ns, shares, kernels, .. }) = self.open.take() else { return };
        let (time, shares) = (time_ns..end.time_ns.max(time_ns), end.shares.since(shares));
        let step = Step { number, name, time, first: seq, shares };
        (self.usual, self.count) = ((self.beats, end.kernels - kernels), number);
        if number > 1 {
            self.steady = self.steady.plus(shares);
            if self.slowest.as_ref().is_none_or(|slowest| step.duration_ns() > slowest.duration_ns()) {
                self.slowest = Some(step.clone());
            }
        }
        let is_listed = |step: &Step, thinnings: u32| (step.number - 1).trailing_zeros() >= thinnings;
        if self.listed.len() == MAX_LISTED {
            self.thinnings += 1;
            self.listed.retain(|step| is_listed(step, self.thinnings));
        }
        if is_listed(&step, self.thinnings) {
            self.listed.push(step);
        }
    }

    fn finish(mut self, last: Beat) -> Option<Steps> {
        let end = self.end.take().unwrap_or(last);
        // A run that was cut short ends in part of a step.
        if self
            .open
            .as_ref()
            .is_some_and(|open| open.name.is_some() || end.kernels - open.kernels >= self.usual.1 * 3 / 4)
        {
            self.close(&end);
        }
        let Self { mut listed, count, steady, slowest, .. } = self;
        let mut later: Vec<_> = listed.iter().filter(|step| step.number > 1).collect();
        later.sort_by_key(|step| step.duration_ns());
        let (typical, slowest) = (later.get(later.len().saturating_sub(1) / 2)?.number, slowest?);
        let index_of = |listed: &[Step], number| listed.binary_search_by_key(&number, |step| step.number);
        let slowest = index_of(&listed, slowest.number).unwrap_or_else(|index| {
            listed.insert(index, slowest);
            index
        });
        Some(Steps { typical: index_of(&listed, typical).ok()?, listed, count, steady, slowest })
    }
}

#[derive(Clone, Default)]
pub(super) struct StepFinder {
    rhythm: Rhythm,
    beats: Vec<Beat>,
    rounds: u64,
    series: Option<Series>,
}

impl StepFinder {
    #[inline]
    pub fn add(&mut self, ran: &Ran) {
        let piece = ran.piece;
        for range in piece.before.iter().flat_map(|before| &before.ranges) {
            self.beat(ran, range.place, |_| range.start_ns, Some(&range.name));
        }
        if piece.form != Form::Incidental {
            // The first step does not reach back over the start-up.
            self.beat(ran, piece.place, |number| if number == 1 { piece.queued_ns } else { 0 }, None);
        }
        self.rhythm.kernels += u64::from(piece.activity != Activity::Copying);
        if self.beats.len() >= MAX_BEATS {
            self.cut(ran.places);
        }
    }

    #[inline]
    fn beat(&mut self, ran: &Ran, place: PlaceId, earliest_ns: impl Fn(u64) -> u64, name: Option<&Arc<str>>) {
        let Some(number) = self.rhythm.add(place) else { return };
        let time_ns = earliest_ns(number).max(ran.busy.until_ns()).min(ran.piece.time.start);
        let (shares, kernels) = (ran.busy.shares_at(time_ns), self.rhythm.kernels);
        self.beats.push(Beat { place, number, name: name.cloned(), seq: ran.piece.seq, time_ns, shares, kernels });
    }

    fn cut(&mut self, places: &Places) {
        self.rounds += 1;
        let known = self.series.as_ref().map(|series| series.place);
        let is_settled = self.rounds > OPEN_ROUNDS && known.is_some_and(|place| self.rhythm.spans_run(place));
        if !is_settled && let Some(place) = self.rhythm.beginning(places).filter(|place| known != Some(*place)) {
            self.series = Some(Series::new(place, self.rhythm.early(place, places)));
        }
        match &mut self.series {
            Some(series) => self.beats.drain(..).for_each(|beat| series.add(beat)),
            None => self.beats.clear(),
        }
    }

    pub fn finish(&mut self, busy: &Busy, places: &Places) -> Option<Steps> {
        self.cut(places);
        let (series, time_ns, kernels) = (self.series.take()?, busy.until_ns(), self.rhythm.kernels);
        let (place, shares) = (series.place, busy.shares_at(time_ns));
        series.finish(Beat { place, number: 0, name: None, seq: Seq(0), time_ns, shares, kernels })
    }
}
