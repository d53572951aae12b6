//! What one run's workers are to do beyond replaying.

use crate::controller::explain::with_call;
use crate::protocol::tolerance::Float;
use anyhow::{Result, ensure};
use hiptape_formats::ids::{CodeId, ProcessId, Seq, SymbolId};
use hiptape_formats::trace::Trace;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub sync: bool,
    pub nan: Option<NanSearch>,
    pub guard: Option<Guard>,
    pub graphs_as_launches: bool,
    pub substitutes: Vec<Substitute>,
    pub until: Option<Until>,
    /// What to log: a checksum of each kernel's buffers, one of each read-back, each kernel's time.
    pub checksums: bool,
    pub read_backs: bool,
    pub timing: bool,
    /// Where workers leave their files.
    #[serde(with = "crate::protocol::any_path")]
    pub folder: PathBuf,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NanSearch {
    pub float: Float,
    pub infinities: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Guard {
    /// In the room that the recorded layout leaves.
    InPlace,
    /// Each allocation is made larger, so it cannot be at its recorded address.
    Apart,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stop {
    Before(Seq),
    After(Seq),
}

impl Stop {
    pub fn seq(self) -> Seq {
        let (Self::Before(seq) | Self::After(seq)) = self;
        seq
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} call {}", if let Self::Before(_) = self { "before" } else { "after" }, self.seq())
    }
}

/// Memory to hand over at the stop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// The allocation that this address lies in, if any.
    Around(u64),
    /// From an address on, to its allocation's end at most.
    From {
        address: u64,
        limit: Option<u64>,
    },
    Variable {
        code: CodeId,
        name: String,
        size: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Until {
    pub stop: Stop,
    pub process: ProcessId,
    /// The recorded time of the first turn that is not taken.
    pub end_ns: u64,
    /// The call is inside another.
    pub is_nested: bool,
    pub sources: Vec<Source>,
    pub follows_pointers: bool,
}

impl Until {
    pub fn new(trace: &Trace, stop: Stop) -> Result<Self> {
        let (seq, count) = (stop.seq(), trace.call_count());
        ensure!(seq.0 < count, "there is no call {seq}: the trace has {count}, which count from 0");
        with_call(trace, seq, |call| {
            let end_ns = match stop {
                Stop::Before(_) => call.start_ns,
                Stop::After(_) => call.exit.map_or(call.start_ns, |exit| exit.end_ns).saturating_add(1),
            };
            let process = trace.facts.threads[call.thread.index()].process;
            Self { stop, process, end_ns, is_nested: call.depth > 0, sources: Vec::new(), follows_pointers: false }
        })
    }
}

impl Setup {
    /// The same calls and the same code, with nothing looked at.
    pub fn changes_only(&self) -> Self {
        Self {
            graphs_as_launches: self.graphs_as_launches,
            substitutes: self.substitutes.clone(),
            until: self.until.clone().map(|until| Until { sources: Vec::new(), ..until }),
            folder: self.folder.clone(),
            ..Self::default()
        }
    }

    /// Whether each operation is waited for.
    pub fn waits(&self) -> bool {
        self.sync || self.nan.is_some() || self.guard.is_some() || self.checksums || self.timing
    }

    /// Whether there is any experiment. It goes on past bytes that differ, since what it looks for may come later.
    pub fn is_active(&self) -> bool {
        self.waits()
            || self.graphs_as_launches
            || !self.substitutes.is_empty()
            || self.until.is_some()
            || self.read_backs
    }

    /// Whether it is about single kernels, which a replay at library level does not see.
    pub fn needs_kernels(&self) -> bool {
        let stops_inside = self.until.as_ref().is_some_and(|until| until.is_nested);
        self.waits() || self.graphs_as_launches || !self.substitutes.is_empty() || stops_inside
    }

    pub fn moves_memory(&self) -> bool {
        self.guard == Some(Guard::Apart)
    }

    /// Turns from this recorded time on are not taken.
    pub fn end_ns(&self) -> Option<u64> {
        self.until.as_ref().map(|until| until.end_ns)
    }

    /// The one process that the experiment is about.
    pub fn process(&self) -> Option<ProcessId> {
        self.until.as_ref().map(|until| until.process)
    }
}
