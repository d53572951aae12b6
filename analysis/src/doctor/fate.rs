//! How each process ended. Only the command's own status is recorded, and a launcher may have passed that on.

use crate::report::info::signal_name;
use crate::source::Source;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{Ending, Outcome, Process};
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

/// What `timeout` exits with, and a shell or a handler after SIGINT, SIGKILL and SIGTERM.
const STOPPED_STATUSES: [i32; 4] = [124, 130, 137, 143];

/// A shell or a launcher passes its child's crash on as a status. Other such statuses may be HIP's, cut to a byte.
pub fn fatal_signal(outcome: Outcome) -> Option<i32> {
    match outcome {
        Outcome::Killed(signal) => Some(signal),
        Outcome::Exited(status) => [SIGABRT, SIGSEGV].into_iter().find(|signal| status == 128 + signal),
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Fate {
    /// Its trace stops before it did.
    #[default]
    CutOff,
    /// Its trace was ended on purpose, and it went on.
    Outlasted,
    Running,
    /// From outside, by this signal if that is known.
    Stopped(Option<i32>),
    /// By a signal of which only its launcher knows, in a job that was not stopped from outside.
    Signalled,
    Exited(u8),
    Crashed(i32),
    Faulted,
}

impl Fate {
    pub fn of(source: &Source, process: Option<ProcessId>) -> Self {
        let facts = &source.trace.facts;
        let outcome = facts.end.map(|end| end.outcome);
        let is_alone = facts.threads.iter().all(|thread| Some(thread.process) == process);
        // A launcher passes on the signal of the rank that crashed, and stops the others only once that is gone.
        let seen_ns = |process: &Process| process.ending.map_or(u64::MAX, |_| process.ending_seen_ns);
        let is_first = process.is_some_and(|own| {
            let others = facts.processes.iter().enumerate().filter(|(index, _)| *index != own.index());
            let mut killed = others.filter(|(_, it)| !matches!(it.ending, Some(Ending::Exited(0))));
            killed.all(|(_, it)| seen_ns(&facts.processes[own.index()]) < seen_ns(it))
        });
        let of_outcome = |outcome| match (outcome, fatal_signal(outcome)) {
            (_, Some(signal @ (SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV))) => Self::Crashed(signal),
            (Outcome::Exited(status), _) if !STOPPED_STATUSES.contains(&status) => Self::Exited(status as u8),
            (_, signal) => Self::Stopped(signal),
        };
        match (process.and_then(|process| facts.processes[process.index()].ending), outcome.map(of_outcome)) {
            _ if facts.edits.iter().any(|edit| edit.starts_with("trimmed") && edit.contains(" call ")) => Self::CutOff,
            _ if facts.faults.iter().any(|fault| Some(fault.process) == process) => Self::Faulted,
            (Some(Ending::Exited(status)), _) => of_outcome(Outcome::Exited(status.into())),
            (Some(Ending::Killed), Some(fate @ Self::Crashed(_))) if is_alone || is_first => fate,
            (Some(Ending::Killed), Some(fate @ Self::Stopped(_))) if is_alone => fate,
            // A launcher stops its ranks with a signal of its own choice.
            (Some(Ending::Killed), Some(Self::Stopped(_))) => Self::Stopped(None),
            (Some(Ending::Killed), _) => Self::Signalled,
            (None, Some(fate)) if is_alone => fate,
            (None, Some(_)) => Self::Stopped(None),
            (None, None) if source.is_live() => Self::Running,
            (None, None) if source.trace.is_cut() => Self::Outlasted,
            (None, None) => Self::CutOff,
        }
    }

    /// Its trace does not reach to its end.
    pub fn is_unknown(self) -> bool {
        matches!(self, Self::CutOff | Self::Outlasted)
    }

    /// It is more than giving up on the others, as an abort or a status can be.
    pub fn is_own_failure(self) -> bool {
        matches!(self, Self::Faulted | Self::Crashed(_)) && self != Self::Crashed(SIGABRT)
    }

    /// How strongly it suggests that the rank itself is the cause. From 1 on, nobody stopped it.
    pub fn weight(self) -> u8 {
        match self {
            _ if self.is_own_failure() => 3,
            Self::Crashed(_) | Self::Exited(1..) => 2,
            Self::Exited(0) => 1,
            _ => 0,
        }
    }

    /// As in "it exited with status 1".
    pub fn text(self) -> String {
        match self {
            Self::CutOff => "has a trace that is cut off".into(),
            Self::Outlasted => "went on after its trace ended".into(),
            Self::Running => "is still running".into(),
            Self::Stopped(None) => "was stopped from outside".into(),
            Self::Stopped(Some(signal)) | Self::Crashed(signal) => format!("was killed by {}", signal_name(signal)),
            Self::Signalled => "was killed by a signal".into(),
            Self::Exited(status) => format!("exited with status {status}"),
            Self::Faulted => "had a GPU fault".into(),
        }
    }
}
