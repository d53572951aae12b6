//! Device time by source line, by roctx range, or by the shape of a library call.

mod shapes;

use crate::filter::Filter;
use crate::follow::{Seen, Work};
use crate::totals::{Times, Total};
use hiptape_formats::ids::StackId;
use hiptape_formats::trace::StackFrame;
use rustc_hash::FxHashMap;
use shapes::{Run, Shapes};

const NONE: &str = "(none)";
/// Beyond this many names, those that differ only in their numbers share a row. A long run has a name for each step.
const MAX_RANGES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum By {
    Line,
    Range,
    Shape,
}

pub struct Group {
    pub name: String,
    pub total: Total,
    /// Of one call of this shape.
    pub flops: Option<f64>,
}

impl Group {
    pub fn times(&self) -> Option<Times> {
        self.total.times()
    }

    pub fn flops_per_second(&self) -> Option<f64> {
        let seconds = Some(self.total.total_ns as f64 / 1e9).filter(|seconds| *seconds > 0.0)?;
        Some(self.flops? * self.total.timed as f64 / seconds)
    }
}

pub struct Groups {
    by: By,
    shapes: Shapes,
    /// Each with its line.
    stacks: FxHashMap<Option<StackId>, (String, Total)>,
    totals: FxHashMap<String, (Total, Option<f64>)>,
}

impl Groups {
    pub fn new(by: By) -> Self {
        Self { by, shapes: Shapes::default(), stacks: FxHashMap::default(), totals: FxHashMap::default() }
    }

    pub fn add(&mut self, seen: &Seen, filter: &Filter) {
        if seen.is_in_checkpoint() && !seen.work.is_empty() {
            return;
        }
        if self.by == By::Shape {
            return self.shapes.follow(seen, filter).into_iter().for_each(|run| self.count(run));
        }
        let passes = |(work, _): &(&Work, _)| filter.is_empty() || filter.passes_work(seen, work);
        for (work, index) in seen.work.iter().zip(0..).filter(passes) {
            let total = if self.by == By::Line { self.of_line(seen, work) } else { self.of_ranges(seen) };
            total.add((seen.call.seq, Some(index)), work.duration_ns(), work.bytes, false);
        }
    }

    fn of_line(&mut self, seen: &Seen, work: &Work) -> &mut Total {
        let stack = if work.node.is_some() { work.node_stack } else { seen.stack() };
        let line = || seen.frame_of(work).and_then(StackFrame::place).unwrap_or(NONE.into());
        &mut self.stacks.entry(stack).or_insert_with(|| (line(), Total::default())).1
    }

    fn of_ranges(&mut self, seen: &Seen) -> &mut Total {
        let mut name = Some(seen.ranges().join(" > ")).filter(|names| !names.is_empty()).unwrap_or(NONE.into());
        if self.totals.len() >= MAX_RANGES && !self.totals.contains_key(&name) {
            let mut letters: Vec<_> = name.chars().map(|it| if it.is_ascii_digit() { '#' } else { it }).collect();
            letters.dedup_by(|a, b| (*a, *b) == ('#', '#'));
            name = letters.into_iter().collect();
        }
        if self.totals.len() >= 2 * MAX_RANGES && !self.totals.contains_key(&name) {
            name = "(others)".into();
        }
        &mut self.totals.entry(name).or_default().0
    }

    fn count(&mut self, Run { shape, seq, duration_ns }: Run) {
        let (total, _) = self.totals.entry(shape.name.clone()).or_insert((Total::default(), Some(shape.flops)));
        total.add((seq, None), duration_ns, 0, false);
    }

    /// The longest first.
    pub fn finish(mut self) -> Vec<Group> {
        self.shapes.finish().into_iter().for_each(|run| self.count(run));
        self.stacks.into_values().for_each(|(line, total)| self.totals.entry(line).or_default().0.merge(&total));
        let group = |(name, (total, flops))| Group { name, total, flops };
        let mut groups: Vec<_> = self.totals.into_iter().map(group).collect();
        groups.sort_by(|a, b| {
            (b.total.total_ns, b.total.count, &a.name).cmp(&(a.total.total_ns, a.total.count, &b.name))
        });
        groups
    }
}
