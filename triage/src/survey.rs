//! What one pass over a trace tells of the experiments that it is worth.

use crate::flow::SMALLEST_POOL;
use anyhow::Result;
use hiptape_analysis::follow::{Seen, Subject, each_call};
use hiptape_analysis::source::Source;
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_state::pointers;

#[derive(Default)]
pub struct Survey {
    pub launches: u64,
    /// The calls that launch, copy or fill, or put that into a graph.
    pub work_calls: u64,
    pub last_work: Option<Seq>,
    /// The last of the program's own calls to fail, but for those that only report an earlier failure.
    pub last_failure: Option<Seq>,
    pub has_graphs: bool,
    /// A kernel is handed the middle of an allocation, and no tensor says what lies there.
    pub has_unknown_tensors: bool,
    /// The last few copies to the host, in order.
    last_results: Vec<Seq>,
}

/// A program that checks its numbers gives up within this many results.
const RESULTS_TO_NOTICE: usize = 4;

impl Survey {
    pub fn of(source: &Source) -> Result<Self> {
        let (mut survey, mut has_tensors) = (Self::default(), false);
        each_call(source, |seen| {
            survey.add(seen);
            if seen.is_error() && seen.call.depth == 0 && !seen.function.traits.reports_last_error {
                survey.last_failure = Some(seen.call.seq);
            }
            has_tensors |= !seen.process.state.tensors.is_empty();
            Ok(())
        })?;
        survey.has_unknown_tensors &= !has_tensors;
        Ok(survey)
    }

    fn add(&mut self, seen: &Seen) {
        let moves = |action: Action| {
            matches!(
                action,
                Action::Launches { .. } | Action::LaunchesGraph { .. } | Action::Copies(_) | Action::Fills(_)
            )
        };
        if !seen.steps.iter().any(|step| moves(step.action)) {
            return;
        }
        self.work_calls += 1;
        self.last_work = Some(seen.call.seq).filter(|_| !seen.is_error()).or(self.last_work);
        // A launch can already return the fault of its own kernel, and then seems to have queued nothing.
        let launches = seen.steps.iter().any(|step| step.runs() && matches!(step.action, Action::Launches { .. }));
        let kernels = seen.work.iter().filter(|work| matches!(work.subject, Subject::Kernel(_))).count();
        self.launches += kernels.max(launches.into()) as u64;
        self.has_graphs |= seen.work.iter().any(|work| work.node.is_some());
        let is_inner = |(_, pointer): (usize, u64)| {
            let around = seen.process.state.allocations.find(pointer);
            around.is_some_and(|pool| pool.size >= SMALLEST_POOL && pool.address != pointer)
        };
        self.has_unknown_tensors = self.has_unknown_tensors || pointers::in_arguments(seen.call.inputs).any(is_inner);
        if seen.work.iter().any(|work| matches!(work.subject, Subject::Copy { to_host: true, .. })) {
            self.last_results.push(seen.call.seq);
            self.last_results.drain(..self.last_results.len().saturating_sub(RESULTS_TO_NOTICE + 1));
        }
    }

    /// Whether the program ended within a few results of a call.
    pub fn ends_soon_after(&self, seq: Seq) -> bool {
        self.last_results.iter().filter(|result| **result > seq).count() <= RESULTS_TO_NOTICE
    }
}
