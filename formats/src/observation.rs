//! What `check` has seen a program's work do, on its way from the replayer to the doctor's report.

use crate::ids::Seq;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mistake {
    OutOfBounds,
    UseAfterFree,
    UnwrittenRead,
    SharedRace,
    KernelRace,
    StreamRace,
    Barrier,
    Hang,
    GpuFault,
}

/// The part that a call has in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Launched,
    SetNode,
    First,
    Second,
    Allocated,
    Freed,
    ReadBack,
}

/// One thread of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inside {
    pub kernel: String,
    pub workgroup: [u32; 3],
    pub thread: [u32; 3],
    /// The innermost line of the kernel's own source.
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub mistake: Mistake,
    /// Otherwise the message says why it is only suspected.
    pub is_proved: bool,
    pub seq: Seq,
    pub message: String,
    pub details: Vec<String>,
    pub calls: Vec<(Part, Seq)>,
    pub next: String,
    pub count: u64,
    pub inside: Option<Inside>,
}
