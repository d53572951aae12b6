//! The parts of a trace that its sender may want to keep private.

use crate::api::Library;
use crate::trace::{Facts, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Contents,
    Code,
    Sources,
    Ranges,
    Stacks,
    Paths,
    Command,
    Environment,
    Host,
}

impl Part {
    /// Stands for the host's name once that is gone.
    pub const NO_HOST: &str = "(stripped)";

    pub const ALL: [Self; 9] = [
        Self::Contents,
        Self::Code,
        Self::Sources,
        Self::Ranges,
        Self::Stacks,
        Self::Paths,
        Self::Command,
        Self::Environment,
        Self::Host,
    ];

    /// As `strip`'s option.
    pub fn name(self) -> &'static str {
        match self {
            Self::Contents => "contents",
            Self::Code => "code",
            Self::Sources => "sources",
            Self::Ranges => "ranges",
            Self::Stacks => "stacks",
            Self::Paths => "paths",
            Self::Command => "command",
            Self::Environment => "environment",
            Self::Host => "host",
        }
    }

    /// What a trace says of itself once the part is gone.
    pub fn edit(self) -> String {
        format!("stripped of its {}", self.name())
    }

    pub fn was_stripped(self, facts: &Facts) -> bool {
        facts.edits.contains(&self.edit())
    }

    /// Told without reading a call, so a trace may hold sources or ranges whenever their library was loaded.
    pub fn is_in(self, trace: &Trace) -> bool {
        let (header, facts) = (&trace.header, &trace.facts);
        let has =
            |library| facts.processes.iter().flat_map(|process| &process.libraries).any(|(own, _)| *own == library);
        let is_left = !self.was_stripped(facts);
        match self {
            Self::Contents => !header.light,
            Self::Code => facts.codes.values().any(|code| !code.blobs.is_empty()),
            Self::Sources => is_left && has(Library::Hiprtc) && (!header.light || Self::Contents.was_stripped(facts)),
            Self::Ranges => is_left && has(Library::Roctx),
            Self::Stacks => !facts.stacks.is_empty(),
            Self::Environment => facts.processes.iter().any(|process| !process.environment.is_empty()),
            Self::Paths | Self::Command | Self::Host => is_left,
        }
    }
}
