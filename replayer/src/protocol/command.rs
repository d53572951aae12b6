//! What a controller tells a worker that has paused, and what the worker answers.

use hiptape_formats::api::MemoryKind;
use hiptape_formats::checkpoint::Place;
use hiptape_formats::ids::{CodeId, Seq, SymbolId};
use hiptape_formats::trace::{Call, Device};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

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

/// A stop, with the recorded time of the first turn that is not taken. That time serves every process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub stop: Stop,
    pub end_ns: u64,
}

impl Goal {
    /// `call` is the stop's.
    pub fn at(stop: Stop, call: &Call) -> Self {
        let end_ns = match stop {
            Stop::Before(_) => call.start_ns,
            Stop::After(_) => call.exit.map_or(call.start_ns, |exit| exit.end_ns).saturating_add(1),
        };
        Self { stop, end_ns }
    }
}

/// Why a worker waits for commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Pause {
    /// No call has been replayed yet.
    Ready(Machine),
    /// It has reached its goal, and all queued work has finished. `device` is that of the stop's thread.
    Stopped { device: u32 },
    /// An operation is about to be queued.
    Before(Operation),
    /// These operations have finished, each by its number and with whether HIP took it. With `is_alone`, nothing else
    /// has run since the pause before the first, and `time_ns` may say how long it took.
    After { finished: Vec<(u64, bool)>, seq: Seq, is_alone: bool, time_ns: Option<u64> },
    /// From this call on, the program can rely on what the GPU wrote to this host memory.
    Results { seq: Seq, ranges: Vec<Range<u64>> },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub devices: Vec<Device>,
    pub hip_version: String,
    pub variables: BTreeMap<String, String>,
}

/// Work that is waited for as one: a call's, or a graph node's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Operation {
    /// Counts the worker's operations.
    pub number: u64,
    pub seq: Seq,
    /// The call that holds its arguments, which is another one for a graph's node.
    pub described_by: Seq,
    pub node: Option<u32>,
    pub is_whole_graph: bool,
    /// One for each launch.
    pub kernels: Vec<Option<SymbolId>>,
    /// The memory that their arguments point into.
    pub handed: Vec<Extent>,
    pub pointers: Vec<Pointer>,
    /// Its copies and fills.
    pub moves: Vec<Move>,
    pub device: u32,
    /// No earlier operation is unfinished.
    pub is_alone: bool,
}

/// Eight bytes of a kernel's arguments that point into an allocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pointer {
    pub address: u64,
    /// Its offset among the arguments.
    pub argument: usize,
    /// What the kernel's signature says that it points at.
    pub element: Option<String>,
}

/// A range is empty unless it lies in one allocation that can be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub from: Range<u64>,
    pub to: Range<u64>,
    pub covers_allocation: bool,
    pub is_upload: bool,
    pub is_read_back: bool,
}

/// An allocation, or a part of one that can be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub name: String,
    pub kind: MemoryKind,
    pub device: u32,
    /// The recorded start of the allocation.
    pub base: u64,
    pub recorded: Range<u64>,
}

impl Extent {
    pub fn size(&self) -> u64 {
        self.recorded.end - self.recorded.start
    }

    /// Its first byte, and how far that lies from what the location names.
    pub fn location(&self) -> (Location, u64) {
        (Location::Memory(self.base), self.recorded.start - self.base)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Location {
    /// By a recorded address. An offset from it may lead into the room behind its allocation.
    Memory(u64),
    Variable {
        code: CodeId,
        name: String,
        size: u64,
        device: u32,
    },
    /// One of [`Answer::Arrays`], which is read by its pieces.
    Array(Place),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// To the same goal, or to the end if there is none.
    GoOn,
    /// Only for a worker that is ready or has stopped.
    RunTo(Goal),
    End,
    /// The allocation that an address lies in, or all of them. Gives [`Answer::Extents`].
    Alive {
        around: Option<u64>,
    },
    /// Gives [`Answer::Arrays`].
    Arrays,
    /// Into the board's window. Pointers that were translated become the recorded ones again.
    Read {
        from: Location,
        offset: u64,
        len: usize,
    },
    Fill {
        base: u64,
        offsets: Range<u64>,
        byte: u8,
    },
    /// How many bytes behind an allocation are mapped and belong to none. Gives [`Answer::Room`].
    RoomBehind {
        base: u64,
        limit: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Extents(Vec<Extent>),
    Arrays(Vec<Place>),
    Room(u64),
}
