//! What is kept of one rank once its trace has been read: a few hundred bytes, however long it ran.

use crate::doctor::finish::fatal_signal;
use crate::doctor::site::Site;
use crate::follow::{Channel, Numbered};
use crate::report::info::signal_name;
use crate::source::Source;
use hiptape_formats::api::Membership;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{Ending, Outcome, Process};
use hiptape_state::Stream;
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};

/// What `timeout` exits with, and a shell or a handler after SIGINT, SIGKILL and SIGTERM.
const STOPPED_STATUSES: [i32; 4] = [124, 130, 137, 143];

/// An index into a job's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RankId(pub usize);

/// One GPU of one process.
#[derive(Clone, Default)]
pub struct Rank {
    pub file: usize,
    /// `None` for a trace in which nothing used a GPU.
    pub process: Option<ProcessId>,
    pub pid: u32,
    pub seats: Vec<Seat>,
    /// What it had launched that is not known to have finished, in order.
    pub pending: Vec<Queued>,
    pub fate: Fate,
    /// From its last collective's launch or end, until it gave up or its trace ends. By its own clock.
    pub idle_ns: u64,
    /// It aborted a communicator, or RCCL told it of an error.
    pub has_given_up: bool,
    /// At its end, one of its threads was waiting for the GPU or for RCCL.
    pub is_blocked: bool,
    pub last_collective: Option<Site>,
    /// The last that the program made, and whether it returned.
    pub last_call: Option<(Site, bool)>,
    /// A collective in a group that it never ended.
    pub unlaunched: Option<Site>,
}

/// Its place in one communicator.
#[derive(Clone, Copy)]
pub struct Seat {
    pub member: Membership,
    pub joined_by: Site,
    /// Every rank is known to have joined.
    pub is_settled: bool,
    pub left_by: Option<Site>,
}

#[derive(Clone)]
pub struct Queued {
    pub channel: Channel,
    /// In its channel, from 0.
    pub index: u64,
    pub site: Site,
    /// `None` for a split, which no stream runs.
    pub run: Option<(Stream, Numbered)>,
    /// The same for all of one group.
    pub batch: u64,
}

/// How a rank's process ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Fate {
    /// Its trace stops before it did.
    #[default]
    CutOff,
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
            (Some(Ending::Killed), Some(fate @ Self::Stopped(_))) => fate,
            (Some(Ending::Killed), _) => Self::Signalled,
            (None, Some(fate)) if is_alone => fate,
            (None, Some(_)) => Self::Stopped(None),
            (None, None) if source.is_live() => Self::Running,
            (None, None) => Self::CutOff,
        }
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
            Self::Running => "is still running".into(),
            Self::Stopped(None) => "was stopped from outside".into(),
            Self::Stopped(Some(signal)) | Self::Crashed(signal) => format!("was killed by {}", signal_name(signal)),
            Self::Signalled => "was killed by a signal".into(),
            Self::Exited(status) => format!("exited with status {status}"),
            Self::Faulted => "had a GPU fault".into(),
        }
    }
}
