//! Device time by source line, by roctx range, or by the shape of a library call.

mod shapes;

use crate::filter::Filter;
use crate::follow::{Seen, Work};
use crate::totals::{Times, Total};
use hiptape_formats::trace::StackFrame;
use rustc_hash::FxHashMap;
use shapes::{Run, Shapes};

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
    totals: FxHashMap<String, (Total, Option<f64>)>,
}

impl Groups {
    pub fn new(by: By) -> Self {
        Self { by, shapes: Shapes::default(), totals: FxHashMap::default() }
    }

    pub fn add(&mut self, seen: &Seen, filter: &Filter) {
        let name_of: fn(&Seen, &Work) -> Option<String> = match self.by {
            By::Shape => return self.shapes.follow(seen, filter).into_iter().for_each(|run| self.count(run)),
            By::Line => |seen, work| seen.frame_of(work).and_then(StackFrame::place),
            By::Range => |seen, _| Some(seen.ranges().join(" > ")).filter(|names| !names.is_empty()),
        };
        for work in seen.work.iter().filter(|work| filter.is_empty() || filter.passes_work(seen, work)) {
            let name = name_of(seen, work).unwrap_or_else(|| "(none)".into());
            self.totals.entry(name).or_default().0.add((seen.call.seq, None), work.duration_ns(), work.bytes, false);
        }
    }

    fn count(&mut self, Run { shape, seq, duration_ns }: Run) {
        let (total, _) = self.totals.entry(shape.name.clone()).or_insert((Total::default(), Some(shape.flops)));
        total.add((seq, None), duration_ns, 0, false);
    }

    /// The longest first.
    pub fn finish(mut self) -> Vec<Group> {
        self.shapes.finish().into_iter().for_each(|run| self.count(run));
        let group = |(name, (total, flops))| Group { name, total, flops };
        let mut groups: Vec<_> = self.totals.into_iter().map(group).collect();
        groups.sort_by(|a, b| {
            (b.total.total_ns, b.total.count, &a.name).cmp(&(a.total.total_ns, a.total.count, &b.name))
        });
        groups
    }
}
