//! Finds each run of a product or a convolution, with the device time of the work that its library queued for it.

use crate::arguments::Arguments;
use crate::export::miopen_driver::problems::Problems;
use crate::filter::Filter;
use crate::follow::{ByNode, Seen, Subject, Work};
use crate::operations::convolution::Convolved;
use hiptape_formats::api::{Action, Library, Purpose};
use hiptape_formats::ids::{ProcessId, Seq, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Graphs that embed each other can multiply out to any size.
const MAX_NODES: usize = 1 << 16;

pub struct Shape {
    pub name: String,
    pub flops: f64,
}

#[derive(Clone)]
pub struct Run {
    pub shape: Rc<Shape>,
    /// The library's call.
    pub seq: Seq,
    /// `None` unless all of its work has a time.
    pub duration_ns: Option<u64>,
}

impl Run {
    fn add(&mut self, work: Option<&Work>) {
        self.duration_ns =
            self.duration_ns.zip(work.and_then(Work::duration_ns)).map(|(sum, ns)| sum.saturating_add(ns));
    }
}

/// The call that stands for those inside it: hipBLAS's for rocBLAS's, and a convolution for its products.
struct Open {
    end_ns: u64,
    /// `None` for a search, whose trials are no runs.
    run: Option<Run>,
    has_work: bool,
    counts: bool,
}

impl Open {
    fn close(self) -> Option<Run> {
        let run = self.run.filter(|_| self.counts)?;
        Some(Run { duration_ns: run.duration_ns.filter(|_| self.has_work), ..run })
    }
}

#[derive(Default)]
pub struct Shapes {
    open: FxHashMap<ThreadId, Open>,
    /// The runs that went into graphs, by their nodes.
    captured: FxHashMap<ProcessId, ByNode<Run>>,
    problems: Problems,
}

impl Shapes {
    /// Returns the runs that are now known in full.
    pub fn follow(&mut self, seen: &Seen, filter: &Filter) -> Vec<Run> {
        let (call, mut runs) = (&seen.call, self.launched(seen, filter));
        if let Some(open) = self.open.get_mut(&call.thread).filter(|open| call.start_ns < open.end_ns) {
            let Some(run) = &mut open.run else { return runs };
            if seen.steps.iter().any(|step| step.action.is_work() && !step.runs()) {
                let captured = self.captured.entry(seen.process_id).or_default();
                captured.known.insert(call.seq, run.clone());
                captured.sweep(&seen.process.state);
                open.counts = false;
            }
            seen.work.iter().for_each(|work| run.add(Some(work)));
            open.has_work |= !seen.work.is_empty();
            return runs;
        }
        runs.extend(self.open.remove(&call.thread).and_then(Open::close));
        let shape = self.shape_of(seen);
        if shape.is_some() || seen.function.traits.purpose.searches() {
            let run = shape.map(|shape| Run { shape: shape.into(), seq: call.seq, duration_ns: Some(0) });
            let (end_ns, counts) = (call.exit.map_or(u64::MAX, |exit| exit.end_ns), filter.passes_call(seen));
            self.open.insert(call.thread, Open { end_ns, run, has_work: false, counts });
        }
        runs
    }

    pub fn finish(&mut self) -> Vec<Run> {
        self.open.drain().filter_map(|(_, open)| open.close()).collect()
    }

    fn shape_of(&mut self, seen: &Seen) -> Option<Shape> {
        let (model, function) = (seen.model(), seen.function);
        let arguments = Arguments { model, function, call: &seen.call };
        if function.library == Library::Miopen {
            self.problems.follow(seen.process_id, arguments);
        }
        let of_convolution = |convolved: Convolved| (convolved.to_string(), convolved.flops());
        let (shape, flops) = match function.traits.purpose {
            _ if !seen.was_accepted() => return None,
            Purpose::RunsSolution => self.problems.solved(seen.process_id, arguments).map(of_convolution)?,
            Purpose::ConvolvesByAlgorithm | Purpose::ConvolvesBySolver | Purpose::ConvolvesWithActivation => {
                Convolved::of(arguments).map(of_convolution)?
            }
            _ => model.product(function, seen.call.args, &seen.call.inputs).map(|it| (it.to_string(), it.flops))?,
        };
        Some(Shape { name: format!("{}({shape})", function.name), flops })
    }

    /// The runs in a graph that the call launches.
    fn launched(&self, seen: &Seen, filter: &Filter) -> Vec<Run> {
        let graph = seen.steps.iter().find_map(|step| match step.action {
            Action::LaunchesGraph { exec } if step.runs() && seen.was_accepted() => seen.process.state.graphs.get(exec),
            _ => None,
        });
        let captured = || self.captured.get(&seen.process_id).filter(|_| filter.passes_either(seen));
        let Some((graph, captured)) = graph.and_then(|graph| Some((graph, captured()?))) else { return Vec::new() };
        // For each node of the graph's own, the run that each piece of its work belongs to. A child graph has several.
        let mut pieces = BTreeMap::<u32, Vec<Option<&Run>>>::new();
        graph.for_each_running_within(MAX_NODES, |index, node| {
            let work = node.work.iter().filter_map(|action| seen.process.subject_of(action));
            pieces.entry(index).or_default().extend(work.map(|_| captured.get(node)));
        });
        let timed: FxHashMap<_, _> =
            seen.work.chunk_by(|a, b| a.node == b.node).map(|all| (all[0].node, all)).collect();
        let mut runs = BTreeMap::<Seq, Run>::new();
        for (index, owners) in pieces {
            let work = timed.get(&Some(index)).filter(|work| work.len() == owners.len() && is_named(work));
            for (place, run) in owners.into_iter().enumerate().filter_map(|(place, run)| Some((place, run?))) {
                runs.entry(run.seq).or_insert_with(|| run.clone()).add(work.map(|work| &work[place]));
            }
        }
        runs.into_values().collect()
    }
}

/// Spans that could not be tied to their work are in the order of their times, and not of their nodes.
fn is_named(work: &[Work]) -> bool {
    work.iter().all(|work| !matches!(work.subject, Subject::Kernel(None) | Subject::UnknownCopy))
}
