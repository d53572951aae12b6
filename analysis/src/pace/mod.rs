//! Where a process's time goes: its steps, what the CPU did while the GPUs were idle, and the habits that cost time.
//!
//! `queueing` follows the CPU, and `sweep` puts the work that it queued into the order in which it ran. The rest take
//! that work: `rhythm` and `steps` find the steps, `costs` adds up what could be saved, and `window` looks at one
//! stretch of time. None of them grows with the trace.

mod cause;
mod costs;
mod places;
mod queueing;
mod rhythm;
mod shares;
mod steps;
mod sweep;
mod window;

pub use costs::{Cost, Costs, Habit};
pub use places::{Place, PlaceId, Places};
pub use shares::{Activity, Shares, percent};
pub use steps::{Step, Steps};
pub use window::{Account, Gap, Window};

use crate::follow::{Seen, Subject};
use crate::source::Source;
use crate::totals::{Group, Row, Total};
use cause::Cause;
use hiptape_formats::ids::ProcessId;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use steps::StepFinder;
use sweep::{Ran, Sweep};

/// The GPUs of a process count as one: they are idle when none of them has work.
#[derive(Clone, Default)]
struct Follower {
    sweep: Sweep,
    tallies: Tallies,
}

#[derive(Clone, Default)]
struct Tallies {
    steps: StepFinder,
    costs: Costs,
    idle: FxHashMap<Cause, Total>,
    /// Some kernel has run twice, so the start-up is over.
    is_steady: bool,
}

impl Tallies {
    #[inline]
    fn add(&mut self, ran: &Ran) {
        let piece = ran.piece;
        self.steps.add(ran);
        if !self.is_steady && piece.is_repeat && piece.activity != Activity::Copying {
            (self.is_steady, self.costs, self.idle) = (true, Costs::default(), FxHashMap::default());
        }
        // What comes before work that runs for the first time is mostly compiling and loading.
        if piece.is_repeat && ran.gap_ns > 0 {
            self.idle.entry(piece.cause).or_default().add((piece.seq, Some(piece.index)), Some(ran.gap_ns), 0, false);
        }
        self.costs.add(ran, self.is_steady);
    }
}

/// Takes a trace's calls in order.
#[derive(Clone, Default)]
pub struct Pace(Vec<Option<Box<Follower>>>);

/// What is known of one process that ran work.
pub struct Pacing {
    pub process: ProcessId,
    pub steps: Option<Steps>,
    pub costs: Costs,
    pub places: Places,
    idle: FxHashMap<Cause, Total>,
}

impl Pace {
    #[inline]
    pub fn add(&mut self, seen: &Seen) {
        if self.0.len() <= seen.process_id.index() {
            self.0.resize(seen.process_id.index() + 1, None);
        }
        let Follower { sweep, tallies } = &mut **self.0[seen.process_id.index()].get_or_insert_default();
        sweep.add(seen, |ran| tallies.add(ran));
    }

    /// As if the trace ended here. The process whose steps take longest in all comes first.
    pub fn pacings(&self) -> Vec<Pacing> {
        let finish = |(follower, process): (&Option<Box<Follower>>, ProcessId)| {
            let Follower { mut sweep, mut tallies } = follower.as_deref()?.clone();
            sweep.finish(|ran| tallies.add(ran));
            let steps = tallies.steps.finish(sweep.busy(), sweep.places());
            Some(Pacing { process, steps, costs: tallies.costs, places: sweep.places().clone(), idle: tallies.idle })
        };
        let mut pacings: Vec<_> = self.0.iter().zip((0..).map(ProcessId)).filter_map(finish).collect();
        pacings.sort_by_key(|it| std::cmp::Reverse(it.steps.as_ref().map(|steps| steps.steady.total_ns())));
        pacings
    }
}

/// The steady run's idle gaps by their causes, the longest first.
pub fn idle_rows(pacings: &[Pacing], source: &Source) -> Vec<Row> {
    let mut totals = BTreeMap::<String, Total>::new();
    for pacing in pacings {
        for (cause, total) in &pacing.idle {
            totals.entry(cause.text(&pacing.places, source)).or_default().merge(total);
        }
    }
    let mut rows: Vec<_> =
        totals.into_iter().map(|(name, total)| Row::new(Group::Idle, Subject::Fill, name, total)).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.total.total_ns));
    rows
}
