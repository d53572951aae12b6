//! Accounts for one stretch of a process's time, gap by gap.

use super::cause::Cause;
use super::shares::{Busy, Shares};
use super::sweep::{Ran, Sweep};
use crate::follow::Seen;
use crate::source::Source;
use hiptape_formats::ids::Seq;
use std::ops::Range;

/// A gap is long if it takes one part in so many of the stretch.
const LONG_PARTS: u64 = 200;

/// A time in which no GPU of the process had work.
#[derive(Clone, Debug)]
pub struct Gap {
    pub time: Range<u64>,
    /// What the CPU was doing, and on which line. Safe to print.
    pub cause: String,
    /// The call whose work ended it.
    pub until: Seq,
}

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub shares: Shares,
    /// The long gaps that reach into the stretch, in order.
    pub gaps: Vec<Gap>,
    /// The idle time in it by its causes, the longest first: how long, in how many gaps, and why.
    pub causes: Vec<(u64, u64, String)>,
}

/// Takes one process's calls, from those that queued the last work before the stretch.
pub struct Window {
    sweep: Sweep,
    inside: Inside,
}

#[derive(Default)]
struct Inside {
    time: Range<u64>,
    busy: Busy,
    gaps: Vec<(Range<u64>, Cause, Seq)>,
    causes: rustc_hash::FxHashMap<Cause, (u64, u64)>,
    is_past: bool,
}

impl Inside {
    fn add(&mut self, ran: &Ran) {
        let Range { start, end } = self.time;
        let clip = |time: &Range<u64>| time.start.clamp(start, end)..time.end.clamp(start, end);
        let (piece, gap) = (ran.piece, ran.piece.time.start - ran.gap_ns..ran.piece.time.start);
        self.busy.add(piece.activity, &clip(&piece.time));
        self.is_past |= piece.time.start >= end;
        if let idle_ns @ 1.. = clip(&gap).end - clip(&gap).start {
            let (total_ns, count) = self.causes.entry(piece.cause).or_default();
            (*total_ns, *count) = (*total_ns + idle_ns, *count + 1);
            if ran.gap_ns >= (end - start) / LONG_PARTS {
                self.gaps.push((gap, piece.cause, piece.seq));
            }
        }
    }
}

impl Window {
    pub fn new(time: Range<u64>) -> Self {
        let time = time.start..time.end.max(time.start);
        Self { sweep: Sweep::default(), inside: Inside { time, ..Inside::default() } }
    }

    /// Returns whether later calls can matter.
    pub fn add(&mut self, seen: &Seen) -> bool {
        self.sweep.add(seen, |ran| self.inside.add(ran));
        !self.inside.is_past
    }

    pub fn finish(mut self, source: &Source) -> Account {
        self.sweep.finish(|ran| self.inside.add(ran));
        let (Inside { time, busy, gaps, causes, .. }, places) = (self.inside, self.sweep.places());
        let gap = |(time, cause, until): (_, Cause, _)| Gap { time, cause: cause.text(places, source), until };
        let mut by_text = std::collections::BTreeMap::<String, (u64, u64)>::new();
        for (cause, (ns, count)) in causes {
            let known = by_text.entry(cause.text(places, source)).or_default();
            *known = (known.0 + ns, known.1 + count);
        }
        let mut causes: Vec<_> = by_text.into_iter().map(|(text, (ns, count))| (ns, count, text)).collect();
        causes.sort_by_key(|(ns, ..)| std::cmp::Reverse(*ns));
        let shares = busy.shares_at(time.end).since(Busy::default().shares_at(time.start));
        Account { shares, gaps: gaps.into_iter().map(gap).collect(), causes }
    }
}
