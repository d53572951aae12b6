//! How the trace ends, for the findings that depend on it.

use crate::source::Source;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::Outcome;
use signal_hook::consts::{SIGABRT, SIGSEGV};

pub struct Finish<'a> {
    pub source: &'a Source,
    pub process: ProcessId,
    /// The recorded command's. `None` while it runs, or if the trace is cut off.
    pub outcome: Option<Outcome>,
    pub end_ns: u64,
    pub hang_after_ns: u64,
}

impl Finish<'_> {
    pub fn has_succeeded(&self) -> bool {
        self.outcome == Some(Outcome::Exited(0))
    }

    pub fn signal(&self) -> Option<i32> {
        fatal_signal(self.outcome?)
    }

    /// It failed of its own accord, as after a status that it cannot go on from.
    pub fn gave_up(&self) -> bool {
        self.outcome.is_some() && !self.has_succeeded() && self.signal().is_none_or(|signal| signal == SIGABRT)
    }
}

/// A shell or a launcher passes its child's crash on as a status. Other such statuses may be HIP's, cut to a byte.
pub fn fatal_signal(outcome: Outcome) -> Option<i32> {
    match outcome {
        Outcome::Killed(signal) => Some(signal),
        Outcome::Exited(status) => [SIGABRT, SIGSEGV].into_iter().find(|signal| status == 128 + signal),
    }
}
