//! The ways to look at a trace. Each finds a mistake again in a smaller trace, so it is also the shrinker's judge.

pub mod doctor;
mod failures;
pub mod memory;
pub mod nans;
pub mod outcome;
mod pools;
mod variation;

use crate::lab::Lab;
use crate::lead::Method;
use anyhow::Result;
use hiptape_analysis::source::Source;
use outcome::Outcome;

impl Method {
    pub fn run(self, lab: &Lab, source: &Source) -> Result<Outcome> {
        match self {
            Self::Doctor { hang_after_ns } => doctor::examine(source, hang_after_ns),
            Self::Check => memory::check(lab, source),
            Self::Sync(kind) => failures::pin(lab, source, kind),
            Self::Nans => nans::search(lab, source),
            Self::Guard => memory::guard(lab, source),
            Self::Fills => memory::fills(lab, source),
            Self::Orders => variation::orders(lab, source),
            Self::Graphs => variation::graphs(lab, source),
            Self::Pools => pools::evictions(source),
            Self::Repeat => variation::repeat(lab, source),
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Doctor { .. } => "reading the trace",
            Self::Check => "checking each access on the CPU",
            Self::Sync(_) => "running one operation at a time",
            Self::Nans => "searching for NaNs",
            Self::Guard => "guarding the ends of buffers",
            Self::Fills => "changing what new memory holds",
            Self::Orders => "forcing other orders",
            Self::Graphs => "running graphs node by node",
            Self::Pools => "following the inputs of graphs",
            Self::Repeat => "repeating the replay",
        }
    }

    /// The arguments with which hiptape shows the same, all but the trace.
    pub fn command(self) -> String {
        match self {
            Self::Doctor { hang_after_ns: doctor::BRIEF_HANG_NS } => "doctor --hang-after 250ms",
            Self::Doctor { .. } => "doctor",
            Self::Check => "check",
            Self::Sync(_) => "replay --sync --graphs-as-launches",
            Self::Nans => "replay --find-nan",
            Self::Guard => "replay --guard",
            Self::Fills => "replay --fill 0xff",
            Self::Orders => "replay --reorder",
            Self::Graphs => "replay --graphs-as-launches",
            Self::Pools => "triage",
            Self::Repeat => "replay --repeat 4",
        }
        .into()
    }
}
