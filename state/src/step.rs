//! One action of a call, with the stream that it is for and where its work goes.

use hiptape_formats::api::{Action, NodeTarget};
use hiptape_formats::ids::ThreadId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Stream {
    Null { device: u32 },
    PerThread { thread: ThreadId, device: u32 },
    Created { handle: u64 },
}

/// Counts a process's captures, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CaptureId(pub u32);

/// Where a call's work goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    /// It runs, in the order of its stream.
    Stream,
    Capture(CaptureId),
    Node(NodeTarget),
}

/// One action of a call, in its setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub stream: Stream,
    pub destination: Destination,
    /// The call names the null stream as `hipStreamLegacy`, a wait for which leaves out the blocking streams.
    pub names_legacy: bool,
}

impl Step {
    pub fn runs(&self) -> bool {
        self.destination == Destination::Stream
    }
}
