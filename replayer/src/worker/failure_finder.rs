//! Finds how the recorded process failed, if it did.

use crate::calls::schedule::{Entry, Follower};
use crate::protocol::failure::{FailedCall, Failure, MIN_HANG_NS, Unfinished, is_crash};
use crate::protocol::fault::Fault;
use hiptape_formats::api::{Action, Library};
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_formats::trace::{Content, Ending, Outcome, Trace};
use hiptape_state::order::Awaited;
use hiptape_state::{Step, Stream};
use rustc_hash::{FxHashMap, FxHashSet};

/// What timeout(1) exits with.
const TIMEOUT_STATUS: i32 = 124;
/// From this major version on, HIP returns a GPU fault as a status unless it is told to abort.
const REPORTS_FAULTS: u32 = 7;

pub fn major(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}

struct Unproven {
    first: Seq,
    since_ns: u64,
    /// `None` stands for those of a graph.
    kernels: FxHashSet<Option<SymbolId>>,
}

#[derive(Default)]
pub struct FailureFinder {
    failure: Failure,
    /// The work on each stream since its last successful wait.
    unproven: FxHashMap<Stream, Unproven>,
    last_wait_end: Option<u64>,
    polling_since: Option<u64>,
}

impl FailureFinder {
    pub fn observe(&mut self, trace: &Trace, follower: &Follower, entry: &Entry, steps: &[Step]) {
        let (call, failure) = (entry.call(), &mut self.failure);
        let name = || trace.model[call.function].name.clone();
        if failure.fault.status.is_some() {
            return;
        }
        let reads_back =
            call.outputs().iter().any(|block| matches!(block.content, Content::ReadBack(_) | Content::Changed(_)));
        let reports_old_error = entry.function().is_some_and(|function| function.traits.reports_last_error);
        let launches = |step: &Step| matches!(step.action, Action::Launches { .. } | Action::LaunchesGraph { .. });
        if entry.status() == Some(0) && !steps.is_empty() {
            let polled_ns = failure.polling.as_ref().map_or(0, |poll| poll.waited_ns);
            failure.longest_work_ns = failure.longest_work_ns.max(polled_ns);
            (self.polling_since, failure.polling) = (None, None);
        }
        match entry.status() {
            Some(status) if is_gpu_fault(status) => {
                (failure.fault.status, failure.fault_reported_at) = (Some(status), Some(entry.replayed_as()))
            }
            Some(0) if reads_back || steps.iter().any(launches) => failure.last_error = None,
            // The library call has a status of its own.
            _ if entry.within.is_some() => {}
            None if call.exit.is_none() => failure.unfinished.push(Unfinished {
                seq: call.seq,
                name: name(),
                waited_ns: trace.duration_ns().saturating_sub(call.start_ns),
            }),
            Some(NOT_READY) if !reports_old_error => {
                let waited_ns = call.start_ns - *self.polling_since.get_or_insert(call.start_ns);
                failure.polling = Some(Unfinished { seq: call.seq, name: name(), waited_ns });
            }
            None | Some(0 | NOT_READY) => {}
            Some(status) if trace.model[call.function].is_answer(status) => {}
            Some(status) if !reports_old_error || failure.last_error.is_none() => {
                let status = trace.model.status_name(trace.model[call.function].library, status);
                failure.last_error = Some(FailedCall { seq: call.seq, name: name(), status })
            }
            Some(_) => {}
        }
        let is_suspect = |step: &&Step| launches(step) || matches!(step.action, Action::Copies(_) | Action::Fills(_));
        for step in steps.iter().filter(|step| step.runs()).filter(is_suspect) {
            let new = || Unproven { first: entry.replayed_as(), since_ns: call.start_ns, kernels: Default::default() };
            let kernels = &mut self.unproven.entry(step.stream).or_insert_with(new).kernels;
            kernels.extend(launches(step).then(|| call.inputs.any_symbol()));
        }
        let Some((function, exit)) = entry.function().zip(call.exit).filter(|_| entry.status() == Some(0)) else {
            return;
        };
        for Awaited { scope, is_incidental } in follower.state.awaited_by(function, steps, &|_| true) {
            let end = exit.end_ns;
            failure.longest_wait_ns = failure.longest_wait_ns.max(end - call.start_ns);
            let stretch = end.saturating_sub(self.last_wait_end.replace(end).unwrap_or(call.start_ns));
            failure.longest_stretch_ns = failure.longest_stretch_ns.max(stretch);
            let streams = &follower.state.streams;
            let proven = self.unproven.extract_if(|&stream, _| !is_incidental && scope.includes(stream, streams));
            let times = proven.map(|(_, work)| end.saturating_sub(work.since_ns));
            failure.longest_work_ns = times.fold(failure.longest_work_ns, u64::max);
        }
    }

    pub fn finish(self, trace: &Trace, process: ProcessId) -> Failure {
        // A shell or a launcher reports its child's signal in its own status.
        let status = trace.facts.end.map_or(0, |end| match end.outcome {
            Outcome::Killed(signal) => 128 + signal,
            Outcome::Exited(status) => status,
        });
        let crash = Some(status - 128).filter(|&signal| is_crash(signal));
        let was_stopped = crash.is_none() && (status == TIMEOUT_STATUS || (129..=128 + libc::SIGSYS).contains(&status));
        let (facts, recorded) = (&trace.facts, &trace.facts.processes[process.index()]);
        let is_alone = facts.threads.iter().all(|thread| thread.process == process);
        let reports_faults = recorded.versions.get(&Library::Hip).and_then(|it| major(it)) >= Some(REPORTS_FAULTS)
            && !recorded.environment.contains_key("HIP_SKIP_ABORT_ON_GPU_ERROR");
        let page = facts.faults.iter().find(|fault| fault.process == process).map(|fault| fault.address);
        let kernels: FxHashSet<_> = self.unproven.values().flat_map(|work| &work.kernels).collect();
        let has_unknown_signal = recorded.ending == Some(Ending::Killed) && crash.is_none() && !was_stopped;
        let gave_up = match recorded.ending {
            Some(Ending::Exited(own)) => own != 0,
            _ => status != 0 && !has_unknown_signal,
        };
        Failure {
            who: if is_alone { "the program".into() } else { format!("process {}", recorded.pid) },
            status,
            fault: Fault { page, ..self.failure.fault },
            aborts_on_faults: !reports_faults,
            crash,
            has_unknown_signal,
            was_stopped,
            first_suspect: self.unproven.values().map(|work| work.first).min(),
            suspects_one_kernel: kernels.len() == 1 && !kernels.contains(&None),
            polling: self.failure.polling.filter(|poll| was_stopped || poll.waited_ns >= MIN_HANG_NS),
            last_error: self.failure.last_error.filter(|_| gave_up && !was_stopped),
            longest_work_ns: self.failure.longest_work_ns.max(self.failure.longest_wait_ns),
            ..self.failure
        }
    }
}
