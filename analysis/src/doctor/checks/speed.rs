//! Notes on speed. Each names a habit that costs a twentieth of the steady run or more, with its line.

use crate::doctor::finding::{Finding, Kind, Severity};
use crate::doctor::site::Site;
use crate::follow::Subject;
use crate::pace::{Cost, Habit, Pacing, Place, percent};
use crate::source::Source;
use crate::units;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const BLOCKING_COPY: Kind = Kind("blocking-copy");
const FREQUENT_SYNC: Kind = Kind("frequent-sync");
const SMALL_COPIES: Kind = Kind("small-copies");
const LAUNCH_BOUND: Kind = Kind("launch-bound");
const ALLOCATION_IN_LOOP: Kind = Kind("allocation-in-loop");

/// A note costs at least one part in so many of the steady run, and at least this time.
const PARTS: u64 = 20;
const MIN_NS: u64 = 1_000_000;
/// Fewer times are no habit.
const MIN_TIMES: u64 = 16;
const MIN_LAUNCHES: u64 = 64;
const MIN_ALLOCATIONS: u64 = 4;
/// Waits and small copies are frequent if they follow each other closely, or if each step has so many.
const WAITS_PER_STEP: u64 = 4;
const COPIES_PER_STEP: u64 = 8;
const MAX_LINES: usize = 4;

/// The calls of one habit on one line. A library's calls with no line count as one.
#[derive(Clone)]
struct Line<'a> {
    habit: Habit,
    /// The one that costs most.
    place: &'a Place,
    cost: Cost,
}

struct Run<'a> {
    source: &'a Source,
    pacing: &'a Pacing,
}

pub fn notes(pacing: &Pacing, source: &Source) -> Vec<Finding> {
    let run = Run { source, pacing };
    let blocked = run.lines(Habit::BlockedCopies);
    // One copy alone must have been long.
    let is_repeated = |cost: &Cost| cost.calls > 1 || cost.ns >= 10 * MIN_NS;
    let mut notes = run.by_line(&blocked, is_repeated, is_repeated);
    for (habit, per_step) in [(Habit::Waits, WAITS_PER_STEP), (Habit::SmallCopies, COPIES_PER_STEP)] {
        let mut lines = run.lines(habit);
        // A copy that blocks is a wait too, with the same cure.
        let is_told = |line: &Line| notes.iter().flat_map(|it| &it.calls).any(|it| it.site.seq == line.place.seq);
        lines.retain(|line| !is_told(line));
        let fills_steps = |cost: &Cost| {
            cost.times >= MIN_TIMES && pacing.steps.as_ref().is_some_and(|it| cost.times / it.count >= per_step)
        };
        let is_close = |cost: &Cost| cost.times >= MIN_TIMES && 6 * cost.close >= 5 * cost.times;
        let found = run.by_line(&lines, |it| fills_steps(it) || is_close(it) && is_usual(it), fills_steps);
        notes.extend(found);
    }
    let launches = run.lines(Habit::Launches);
    notes.extend(run.note(&launches).filter(|_| sum(&launches).times >= MIN_LAUNCHES));
    // A pool that grows allocates too, but frees nothing.
    let [allocations, frees] = [Habit::Allocations, Habit::Frees].map(|habit| run.lines(habit));
    let (made, freed) = (sum(&allocations), sum(&frees));
    let mut lines = [allocations, frees].concat();
    lines.sort_by_key(|line| Reverse(line.cost.ns));
    let is_usual = lines.len() > 2 || lines.iter().any(|line| is_usual(&line.cost));
    let is_loop = made.times >= MIN_ALLOCATIONS && freed.times >= MIN_ALLOCATIONS && 2 * freed.calls >= made.calls;
    notes.extend(run.note(&lines).filter(|_| is_loop && is_usual));
    notes
}

/// Its cost does not come from a few times at which the machine was busy.
fn is_usual(cost: &Cost) -> bool {
    2 * cost.costly >= cost.times
}

fn sum(lines: &[Line]) -> Cost {
    lines.iter().fold(Cost::default(), |sum, line| sum.plus(&line.cost))
}

impl Run<'_> {
    /// The costliest first.
    fn lines(&self, wanted: Habit) -> Vec<Line<'_>> {
        let mut costs: Vec<_> = self.pacing.costs.iter().filter(|(habit, ..)| *habit == wanted).collect();
        costs.sort_by_key(|(_, id, cost)| (Reverse(cost.ns), *id));
        let mut lines = BTreeMap::new();
        for (habit, id, cost) in costs {
            let place = &self.pacing.places[id];
            let line = site_of(place).own_frame(self.source).and_then(|frame| frame.place()).ok_or(place.caller);
            let line = lines.entry(line).or_insert(Line { habit, place, cost: Cost::default() });
            line.cost = line.cost.plus(cost);
        }
        let mut lines: Vec<_> = lines.into_values().collect();
        lines.sort_by_key(|line| Reverse(line.cost.ns));
        lines
    }

    /// A note for each line that earns one alone, and one for the other lines together.
    fn by_line(&self, lines: &[Line], alone: impl Fn(&Cost) -> bool, together: impl Fn(&Cost) -> bool) -> Vec<Finding> {
        let (mut notes, mut rest) = (Vec::new(), Vec::new());
        for line in lines {
            match self.note(std::slice::from_ref(line)).filter(|_| alone(&line.cost)) {
                Some(note) => notes.push(note),
                None => rest.push(line.clone()),
            }
        }
        // A line that is rare and costly, such as the wait that ends a step, is no part of the others' habit.
        rest.retain(|line| !self.is_worth_a_note(&line.cost));
        notes.extend(self.note(&rest).filter(|_| together(&sum(&rest))));
        notes
    }

    fn is_worth_a_note(&self, cost: &Cost) -> bool {
        cost.ns >= MIN_NS.max(self.pacing.costs.steady_ns.div_ceil(PARTS))
    }

    fn note(&self, lines: &[Line]) -> Option<Finding> {
        let (cost, source) = (sum(lines), self.source);
        let top = lines.first().filter(|_| self.is_worth_a_note(&cost))?;
        let others = match lines.len() - 1 {
            0 => String::new(),
            more => format!(" and {}", units::counted(more as u64, "other place")),
        };
        let (kind, habit, advice) = words(top.habit, &cost, &(top.place.whereabouts(source) + &others));
        let steady_ns = self.pacing.costs.steady_ns;
        let (time, share) = (units::duration(cost.ns), percent(cost.ns, steady_ns));
        let message = format!("{time}, {share} of the steady run, went to {habit}.");
        let mut note = Finding::new(kind, Severity::Note, top.place.seq, message);
        note.cost_ns = Some(cost.ns);
        for Line { habit, place, cost } in lines.iter().take(MAX_LINES) {
            let (time, calls) = (units::duration(cost.ns), units::counted(cost.calls, "call"));
            let detail = format!("{time} in {calls}: {}", place.call(source));
            note = note.details((lines.len() > 1).then_some(detail)).call(role(*habit), site_of(place));
        }
        let per_step = self.pacing.steps.as_ref().filter(|steps| cost.calls >= 2 * steps.count).map(|steps| {
            format!("That is about {} in each step.", units::count((cost.calls + steps.count / 2) / steps.count))
        });
        Some(note.details(per_step.filter(|_| lines.len() == 1)).next(advice).command("view"))
    }
}

/// The kind, what the program does, and what it could do.
fn words(habit: Habit, cost: &Cost, place: &str) -> (Kind, String, &'static str) {
    let (count, is_one) = (units::count(cost.calls), cost.calls == 1);
    match habit {
        Habit::BlockedCopies => (
            BLOCKING_COPY,
            format!(
                "{count} asynchronous {} {place} that blocked the CPU, because the host memory is not pinned",
                if is_one { "copy" } else { "copies" }
            ),
            "Allocate that memory with hipHostMalloc, or as pinned memory in your framework.",
        ),
        Habit::Waits => (
            FREQUENT_SYNC,
            format!("{count} waits {place}, each of which left the GPU with nothing queued"),
            "Keep results on the GPU, and read them or wait once for many. In Python, float(x), x.item() and `if x` all wait.",
        ),
        Habit::SmallCopies => (
            SMALL_COPIES,
            format!("{count} small copies {place}, of {} on average", units::size(cost.bytes / cost.calls.max(1))),
            "Gather the data in one buffer and copy that, or make it on the GPU.",
        ),
        Habit::Launches => (
            LAUNCH_BOUND,
            format!("the gaps between {count} short kernels, launched {place}"),
            "Give each kernel more work, fuse them, or capture them in a graph.",
        ),
        Habit::Allocations | Habit::Frees => (
            ALLOCATION_IN_LOOP,
            format!("allocating and freeing memory again and again, in {count} calls {place}"),
            "Allocate once before the loop, or use a pool: hipMallocAsync, or your framework's own.",
        ),
    }
}

fn role(habit: Habit) -> &'static str {
    match habit {
        Habit::BlockedCopies | Habit::SmallCopies => "copied by",
        Habit::Waits => "waited in",
        Habit::Launches => "launched by",
        Habit::Allocations => "allocated by",
        Habit::Frees => "freed by",
    }
}

fn site_of(&Place { seq, thread, function, caller, stack, subject, .. }: &Place) -> Site {
    let symbol = if let Some(Subject::Kernel(symbol)) = subject { symbol } else { None };
    Site { seq, function, thread, caller, stack, symbol, within: None }
}
