//! How the recorded process failed, if it did, and what counts as the same failure.

use crate::schedule::{Entry, Follower};
use hiptape_formats::api::{Action, Wait};
use hiptape_formats::ids::Seq;
use hiptape_formats::state::{Step, Stream};
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_formats::trace::{Content, Outcome, Trace};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// What timeout(1) exits with.
const TIMEOUT_STATUS: i32 = 124;
/// A call that had waited less when its process was killed was merely interrupted.
const MIN_HANG_NS: u64 = 250_000_000;

/// Whether a process dies of this signal by its own doing.
pub fn is_crash(signal: i32) -> bool {
    matches!(signal, libc::SIGABRT | libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfinished {
    pub seq: Seq,
    pub name: String,
    pub waited_ns: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failure {
    /// The first call that reported a GPU fault, and its status.
    pub fault: Option<(Seq, u64)>,
    /// The signal by which the command crashed.
    pub crash: Option<i32>,
    /// Something else ended the command: a user, a scheduler, a watchdog.
    pub was_stopped: bool,
    pub unfinished: Vec<Unfinished>,
    /// The last of the polls that were all that the process did before it was stopped.
    pub polling: Option<Unfinished>,
    /// The first work that no wait had shown to be finished by then.
    pub first_suspect: Option<Seq>,
    /// The last call that failed, if the command then ran no kernel, read nothing back, and gave up.
    pub last_error: Option<(Seq, String, String)>,
    /// The longest time that a wait took, and the longest from the end of one wait to the end of the next.
    pub longest_wait_ns: u64,
    pub longest_stretch_ns: u64,
}

impl Failure {
    /// The runtime aborts on a GPU fault where it is set up to.
    pub fn involves_gpu(&self) -> bool {
        self.fault.is_some() || self.crash == Some(libc::SIGABRT) && self.first_suspect.is_some()
    }

    /// Whether a GPU fault that shows at `seq` here can stem from the work that failed in the recording.
    /// `status` is `None` where the runtime aborted instead.
    pub fn explains_fault(&self, seq: Seq, status: Option<u64>) -> bool {
        let is_same_kind = self.fault.zip(status).is_none_or(|((_, recorded), status)| recorded == status);
        self.involves_gpu() && is_same_kind && self.first_suspect.is_some_and(|first| first <= seq)
    }

    pub fn hang(&self) -> Option<&Unfinished> {
        self.unfinished
            .iter()
            .chain(&self.polling)
            .filter(|call| self.crash.is_none() && call.waited_ns >= MIN_HANG_NS)
            .max_by_key(|call| call.waited_ns)
    }
}

#[derive(Default)]
pub struct FailureFinder {
    failure: Failure,
    /// The first work on each stream since its last successful wait.
    unproven: FxHashMap<Stream, Seq>,
    last_wait_end: Option<u64>,
    polling_since: Option<u64>,
}

impl FailureFinder {
    pub fn observe(&mut self, trace: &Trace, follower: &Follower, entry: &Entry, steps: &[Step]) {
        let (call, failure) = (entry.call(), &mut self.failure);
        let name = || trace.model[call.function].name.clone();
        if failure.fault.is_some() {
            return;
        }
        let reads_back =
            call.outputs().iter().any(|block| matches!(block.content, Content::ReadBack(_) | Content::Changed(_)));
        let reports_old_error = entry.function().is_some_and(|function| function.traits.reports_last_error);
        let launches = |step: &Step| matches!(step.action, Action::Launches { .. } | Action::LaunchesGraph { .. });
        if entry.status() == Some(0) && !steps.is_empty() {
            (self.polling_since, failure.polling) = (None, None);
        }
        match entry.status() {
            Some(status) if is_gpu_fault(status) => failure.fault = Some((entry.replayed_as(), status)),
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
            Some(status) if !reports_old_error || failure.last_error.is_none() => {
                let status = trace.model.status_name(trace.model[call.function].library, status);
                failure.last_error = Some((call.seq, name(), status))
            }
            Some(_) => {}
        }
        for step in steps.iter().filter(|step| step.runs()) {
            let streams = &follower.state.streams;
            match step.action {
                Action::Launches { .. } | Action::LaunchesGraph { .. } | Action::Copies(_) | Action::Fills(_) => {
                    self.unproven.entry(step.stream).or_insert(entry.replayed_as());
                }
                Action::Waits(wait) if entry.status() == Some(0) => {
                    let end = call.exit.map_or(0, |exit| exit.end_ns);
                    failure.longest_wait_ns = failure.longest_wait_ns.max(end - call.start_ns);
                    let stretch = end.saturating_sub(self.last_wait_end.replace(end).unwrap_or(call.start_ns));
                    failure.longest_stretch_ns = failure.longest_stretch_ns.max(stretch);
                    self.unproven.retain(|&stream, _| match wait {
                        Wait::Device => streams.device_of(stream) != streams.device_of(step.stream),
                        Wait::Stream => stream != step.stream,
                        Wait::StreamIfHostMemory => stream != step.stream || !reads_back,
                        Wait::Event(_) => true,
                    });
                }
                _ => {}
            }
        }
    }

    pub fn finish(self, trace: &Trace) -> Failure {
        // A shell or a launcher reports its child's signal in its own status.
        let status = trace.facts.end.map_or(0, |end| match end.outcome {
            Outcome::Killed(signal) => 128 + signal,
            Outcome::Exited(status) => status,
        });
        let crash = Some(status - 128).filter(|&signal| is_crash(signal));
        let was_stopped = crash.is_none() && (status == TIMEOUT_STATUS || (129..=128 + libc::SIGSYS).contains(&status));
        Failure {
            crash,
            was_stopped,
            first_suspect: self.unproven.into_values().min(),
            polling: self.failure.polling.filter(|_| was_stopped),
            last_error: self.failure.last_error.filter(|_| status != 0 && !was_stopped),
            ..self.failure
        }
    }
}
