//! The work that a call gave to a stream.

use crate::source::Source;
use hiptape_formats::ids::{FunctionId, StackId, SymbolId, ThreadId};
use std::fmt;
use std::ops::Range;

/// A longer name loses its namespaces and template arguments where room is short.
const MAX_SHORT_NAME: usize = 24;

/// A stream of one process, by its name instead of its handle, which may be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum StreamId {
    Null {
        device: u32,
    },
    /// `number` is 0 if the trace lacks its creation.
    Created {
        device: u32,
        number: u32,
    },
    PerThread {
        device: u32,
        thread: ThreadId,
    },
}

impl StreamId {
    pub fn device(self) -> u32 {
        let (Self::Null { device } | Self::Created { device, .. } | Self::PerThread { device, .. }) = self;
        device
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Null { .. } => write!(f, "null stream"),
            Self::Created { number: 0, .. } => write!(f, "unknown stream"),
            Self::Created { number, .. } => write!(f, "stream {number}"),
            Self::PerThread { thread, .. } => write!(f, "thread {} stream", thread.index() + 1),
        }
    }
}

/// What a span or a total is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Function(FunctionId),
    Kernel(Option<SymbolId>),
    /// A kernel of RCCL's, by the first collective that it runs.
    Collective(FunctionId),
    Copy {
        from_host: bool,
        to_host: bool,
    },
    Fill,
    /// The device timed a copy, and the calls do not tell which.
    UnknownCopy,
}

impl Subject {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Function(_) => "call",
            Self::Kernel(_) | Self::Collective(_) => "kernel",
            Self::Copy { .. } | Self::UnknownCopy => "copy",
            Self::Fill => "fill",
        }
    }

    pub fn name(self, source: &Source) -> String {
        let side = |is_host| if is_host { "host" } else { "device" };
        match self {
            Self::Function(function) | Self::Collective(function) => source.trace.model[function].name.clone(),
            Self::Kernel(Some(symbol)) => source.signature(symbol).name.clone(),
            Self::Kernel(None) => "unknown kernel".into(),
            Self::Copy { from_host, to_host } => format!("copy {} to {}", side(from_host), side(to_host)),
            Self::Fill | Self::UnknownCopy => self.kind().into(),
        }
    }

    /// For narrow places.
    pub fn short_name(self, source: &Source) -> String {
        let side = |is_host| if is_host { 'H' } else { 'D' };
        match self {
            Self::Kernel(Some(symbol)) if source.signature(symbol).name.len() > MAX_SHORT_NAME => {
                source.signature(symbol).short.clone()
            }
            Self::Copy { from_host, to_host } => format!("copy {}to{}", side(from_host), side(to_host)),
            _ => self.name(source),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub subject: Subject,
    pub stream: StreamId,
    /// What a copy or a fill moves.
    pub bytes: u64,
    /// Its index in the launched graph.
    pub node: Option<u32>,
    /// That of the call that set its node.
    pub node_stack: Option<StackId>,
    /// When the device ran it, if the trace says.
    pub ran_ns: Option<Range<u64>>,
}

impl Work {
    pub fn duration_ns(&self) -> Option<u64> {
        self.ran_ns.as_ref().map(|ran| ran.end - ran.start)
    }
}
