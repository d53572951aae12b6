//! How the trace ends, for the findings that depend on it.

use super::fate::{Fate, fatal_signal};
use crate::source::Source;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{Circumstance, Outcome};
use signal_hook::consts::SIGABRT;

pub struct Finish<'a> {
    pub source: &'a Source,
    pub process: ProcessId,
    /// The recorded command's. `None` while it runs, or if the trace is cut off.
    pub outcome: Option<Outcome>,
    pub fate: Fate,
    pub end_ns: u64,
    pub hang_after_ns: u64,
}

impl Finish<'_> {
    pub fn has_succeeded(&self) -> bool {
        self.outcome == Some(Outcome::Exited(0))
    }

    /// The one that killed this very process, if the trace says.
    pub fn signal(&self) -> Option<i32> {
        fatal_signal(self.outcome?)
            .filter(|_| !matches!(self.fate, Fate::Exited(_) | Fate::Signalled | Fate::Stopped(None)))
    }

    pub fn circumstances(&self) -> &[Circumstance] {
        &self.source.trace.facts.processes[self.process.index()].circumstances
    }

    /// It failed of its own accord, as after a status that it cannot go on from.
    pub fn gave_up(&self) -> bool {
        !self.has_succeeded() && self.outcome.is_some_and(|it| fatal_signal(it).is_none_or(|signal| signal == SIGABRT))
    }
}
