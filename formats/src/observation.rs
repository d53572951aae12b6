//! What replays have seen a program's work do, on its way from the replayer to a report of the analyses.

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

/// The first pair of launches, one from each of two traces, whose kernels wrote other bytes.
#[derive(Clone, Debug)]
pub struct OtherOutput {
    pub pair: usize,
    /// As the first trace has it, such as `dev3+0x200`, and its tensor's type and shape if those are known.
    pub buffer: String,
    pub tensor: Option<String>,
    pub offset: u64,
    pub differing_bytes: u64,
    /// A few of each trace's, from that offset on.
    pub bytes: [Vec<u8>; 2],
    /// Another launch ran at the same time.
    pub has_company: bool,
}
