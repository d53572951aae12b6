//! What a worker is to replay, and how.

use super::conditions::Conditions;
use super::level::Called;
use super::options::Options;
use super::sequence::Sequence;
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    #[serde(with = "crate::protocol::any_path")]
    pub trace: PathBuf,
    pub options: Options,
    pub process: ProcessId,
    /// This worker's place on the board, and how many take their turns together.
    pub worker: usize,
    pub workers: usize,
    /// A folder in which they can reach each other, if there are several.
    pub sockets: Option<OsString>,
    pub conditions: Conditions,
    pub manner: Manner,
    pub called: Called,
    /// Where the recorded code does not fit, the libraries that made it may be called instead.
    pub may_call_libraries: bool,
    /// Go on even if a recorded address is taken.
    pub is_last_layout: bool,
    /// The parts of large allocations that no call names may be left without memory.
    pub may_spare: bool,
}

/// How the calls are made. The default is as they were recorded, with no pause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manner {
    /// Each operation is waited for, with a pause before it and one after.
    pub steps: bool,
    /// No launch overlaps another call, and host functions that could hold one up end before their turns.
    pub clears_the_way: bool,
    /// Those steps are timed.
    pub times: bool,
    /// There is a pause wherever results arrive in host memory.
    pub shows_results: bool,
    /// The controller will give goals, which are calls of this process. One is inside another call if that is set.
    pub stops_in: Option<ProcessId>,
    pub stops_inside_a_call: bool,
    /// A graph's nodes are queued one by one.
    pub unrolls_graphs: bool,
    pub substitutes: Vec<Substitute>,
    /// Each allocation on a device is so much larger, so it cannot be at its recorded address.
    pub padding: u64,
    /// No goal lies past this recorded time.
    pub ends_at_ns: Option<u64>,
    pub checks: Option<Checks>,
    /// Work runs in this order, and each result that differs is reported.
    pub sequence: Option<Sequence>,
}

/// The emulator looks at every access: of all kernels, or of one call's, after which the replay ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Checks {
    pub only: Option<Seq>,
}

impl Manner {
    /// Any other replay goes on past bytes that differ, since what its client looks for may come later.
    pub fn is_plain(&self) -> bool {
        !self.needs_kernels() && !self.shows_results && self.stops_in.is_none()
    }

    /// Whether it is about single kernels, which a replay at library level does not see.
    pub fn needs_kernels(&self) -> bool {
        self.steps
            || self.unrolls_graphs
            || !self.substitutes.is_empty()
            || self.stops_inside_a_call
            || self.checks.is_some()
            || self.sequence.is_some()
    }
}

/// A kernel in a file of the user's, which runs in place of a recorded one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Substitute {
    pub recorded: SymbolId,
    #[serde(with = "crate::protocol::any_path")]
    pub file: PathBuf,
    pub name: String,
    /// A device variable that both pieces of code define.
    pub own_variable: Option<String>,
}
