//! What a thread sends. Those that every call needs are raw bytes; the rare ones are MessagePack.

use crate::checkpoint::{CheckpointStep, Piece};
use crate::ring::{Draft, Receiver, Sender};
use hiptape_formats::api::Library;
use hiptape_formats::bytes::{Cursor, Put};
use hiptape_formats::ids::SymbolId;
use hiptape_formats::trace::{Blocks, Fact, SpanKind, StackFrame};
use serde::{Deserialize, Serialize};

const ENTER: u32 = 0;
const LEAVE: u32 = 1;
const BLOB: u32 = 2;
const NOTICE: u32 = 3;
const QUEUED: u32 = 4;
const RAN: u32 = 5;
const STACK: u32 = 6;
const PIECE: u32 = 7;

pub struct EnterHead {
    /// In the ticks of the session's [`crate::Clock`], as all times of messages are.
    pub time: u64,
    /// An id in the built-in model, or `None` after a [`Notice::Undeclared`].
    pub function: Option<u32>,
    /// Counts this thread's [`Notice::Caller`]s, from 0.
    pub caller: u32,
    /// The slot of its [`Notice::Stack`].
    pub stack: Option<u32>,
}

pub struct Enter<'a> {
    pub head: EnterHead,
    pub args: &'a [u8],
    pub inputs: Blocks<'a>,
}

/// Ends the thread's innermost call.
pub struct Leave<'a> {
    pub time: u64,
    pub result: &'a [u8],
    pub outputs: Blocks<'a>,
}

/// Stands for one call that queues work. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// The call that has just been entered queues work.
pub struct Queued {
    pub ticket: Ticket,
    /// Where the work will run, if that is certain.
    pub device: Option<u32>,
    /// The slot of the [`Notice::Graph`] that it launches.
    pub graph: Option<u32>,
}

/// HIP's report of one command. It can come from any thread.
pub struct Ran<'a> {
    pub ticket: Ticket,
    pub kind: SpanKind,
    /// The driver's number for the device.
    pub agent: u32,
    pub begin_ns: u64,
    pub end_ns: u64,
    /// It is one of a graph's, which HIP makes by pairing a list of names with a list of times.
    pub is_paired: bool,
    /// Of a kernel in a graph; otherwise empty.
    pub name: &'a [u8],
}

#[derive(Serialize, Deserialize)]
pub struct GraphNode {
    pub after: Vec<u32>,
    /// Its child graph's too.
    pub work: Vec<NodeWork>,
}

#[derive(Serialize, Deserialize)]
pub enum NodeWork {
    Kernel(Option<SymbolId>),
    Copy,
    Fill,
}

/// An executable or library, as a process has it in memory.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoadedFile {
    pub path: String,
    /// Its notes, each with its place in the file. They hold the build id, which tells whether the file is still the same.
    pub notes: Vec<(u64, Vec<u8>)>,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// A ring's first message. `process` is the same for the threads of one program image.
    Thread {
        process: u32,
        pid: u32,
        parent_pid: u32,
        command: Vec<String>,
        /// Its current one.
        folder: String,
        tid: u32,
        name: String,
    },
    Caller {
        path: String,
    },
    /// Names the function of the next call.
    Undeclared {
        name: String,
        library: Library,
    },
    /// The collector fills in its process and its blobs.
    Fact(Fact),
    /// Replaces the graph in one of this thread's slots.
    Graph {
        slot: u32,
        nodes: Vec<GraphNode>,
    },
    /// Replaces the stack in one of this thread's slots. Each frame is an index into `files`, and an address in that file.
    Stack {
        slot: u32,
        files: Vec<LoadedFile>,
        frames: Vec<(usize, u64)>,
        /// Otherwise only the program's own line is wanted of those.
        is_whole: bool,
        python: Vec<StackFrame>,
    },
    /// The HSA runtime reports a memory fault.
    Fault {
        time: u64,
        address: u64,
        reasons: u32,
        pci: Option<String>,
    },
    /// For the user. Unlike a gap, it does not make a replay incomplete.
    Warning(String),
    Checkpoint {
        time: u64,
        step: CheckpointStep,
    },
    /// Keeps what follows from being read before this time.
    Fence {
        time: u64,
    },
}

pub enum Message<'a> {
    Enter(Enter<'a>),
    Leave(Leave<'a>),
    Queued(Queued),
    /// With the time at which it was sent.
    Ran(u64, Ran<'a>),
    /// Sent ahead of the call or fact that holds it, in which its id is a placeholder.
    Blob(&'a [u8]),
    /// The slot of the [`Notice::Stack`] that belongs to the next exit.
    Stack(u32),
    /// Of the checkpoint that this thread has begun.
    Piece(Piece<'a>),
    Notice(Box<Notice>),
    /// The program wrote over its ring.
    Garbled,
}

impl EnterHead {
    const SIZE: usize = 24;

    #[inline(always)]
    fn encode(&self, args_size: usize, out: &mut impl Put) {
        let (time, [function, stack]) = (self.time, [self.function, self.stack].map(|it| it.unwrap_or(u32::MAX)));
        let numbers = [time as u32, (time >> 32) as u32, function, self.caller, stack, args_size as u32];
        out.put(numbers.map(u32::to_le_bytes).as_flattened());
    }
}

impl Sender {
    pub fn enter(&mut self, enter: Enter) {
        let mut head = [0; EnterHead::SIZE];
        enter.head.encode(enter.args.len(), &mut head.as_mut_slice());
        self.send(ENTER, &[&head, enter.args, enter.inputs.0]);
    }

    /// An entry that is written in place: the caller adds the arguments, and up to `room` bytes of blocks.
    #[inline(always)]
    pub fn draft_enter(&mut self, head: EnterHead, args_size: usize, room: usize) -> Option<Draft<'_>> {
        let mut draft = self.draft(ENTER, EnterHead::SIZE + args_size + room)?;
        head.encode(args_size, &mut draft);
        Some(draft)
    }

    pub fn leave(&mut self, leave: Leave) {
        let size = (leave.result.len() as u32).to_le_bytes();
        self.send(LEAVE, &[&leave.time.to_le_bytes(), &size, leave.result, leave.outputs.0]);
    }

    /// The same for the exit of a function that returns a status.
    #[inline(always)]
    pub fn draft_leave(&mut self, time: u64, status: u32, room: usize) -> Option<Draft<'_>> {
        let mut draft = self.draft(LEAVE, 16 + room)?;
        draft.put([time, u64::from(status) << 32 | size_of_val(&status) as u64].map(u64::to_le_bytes).as_flattened());
        Some(draft)
    }

    #[inline]
    pub fn queued(&mut self, queued: Queued) {
        let numbers = [queued.device, queued.graph].map(|number| number.unwrap_or(u32::MAX).to_le_bytes());
        self.send(QUEUED, &[&queued.ticket.0.to_le_bytes(), numbers.as_flattened()]);
    }

    #[inline]
    pub fn ran(&mut self, time: u64, ran: Ran) {
        let details = u64::from(ran.agent) << 32 | u64::from(ran.is_paired) << 16 | ran.kind as u64;
        let words = [time, ran.ticket.0, ran.begin_ns, ran.end_ns, details];
        self.send(RAN, &[words.map(u64::to_le_bytes).as_flattened(), ran.name]);
    }

    pub fn blob(&mut self, bytes: &[u8]) {
        self.send(BLOB, &[bytes]);
    }

    pub fn stack(&mut self, slot: u32) {
        self.send(STACK, &[&slot.to_le_bytes()]);
    }

    pub fn piece(&mut self, piece: Piece) {
        let (head, bytes) = piece.encode();
        self.send(PIECE, &[head.map(u64::to_le_bytes).as_flattened(), bytes]);
    }

    pub fn notice(&mut self, notice: &Notice) {
        self.send(NOTICE, &[&rmp_serde::to_vec(notice).expect("a notice is plain data")]);
    }
}

impl Receiver {
    /// The first message and its size. It stays until [`Self::pop`].
    #[inline(always)]
    pub fn peek(&mut self) -> Option<(usize, Message<'_>)> {
        self.peek_raw().map(|(kind, bytes)| (bytes.len(), Message::decode(kind, bytes).unwrap_or(Message::Garbled)))
    }
}

impl<'a> Message<'a> {
    /// `None` for one that belongs with the next or the last that has a time.
    #[inline]
    pub fn time(&self) -> Option<u64> {
        match self {
            Self::Enter(Enter { head: EnterHead { time, .. }, .. })
            | Self::Leave(Leave { time, .. })
            | Self::Ran(time, _) => Some(*time),
            Self::Notice(notice)
                if let Notice::Fault { time, .. } | Notice::Checkpoint { time, .. } | Notice::Fence { time } =
                    **notice =>
            {
                Some(time)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn decode(kind: u32, bytes: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(bytes);
        Some(match kind {
            ENTER => {
                let (time, function, caller) = (cursor.int(8)?, cursor.int(4)? as u32, cursor.int(4)? as u32);
                let [function, stack] = [function, cursor.int(4)? as u32].map(|n| (n != u32::MAX).then_some(n));
                let len = cursor.int(4)?;
                let (head, args) = (EnterHead { time, function, caller, stack }, cursor.take(len as usize)?);
                Self::Enter(Enter { head, args, inputs: Blocks(cursor.0) })
            }
            LEAVE => {
                let (time, len) = (cursor.int(8)?, cursor.int(4)?);
                Self::Leave(Leave { time, result: cursor.take(len as usize)?, outputs: Blocks(cursor.0) })
            }
            QUEUED => {
                let ticket = Ticket(cursor.int(8)?);
                let [device, graph] =
                    [cursor.int(4)? as u32, cursor.int(4)? as u32].map(|n| (n != u32::MAX).then_some(n));
                Self::Queued(Queued { ticket, device, graph })
            }
            RAN => {
                let (time, ticket, begin_ns, end_ns) =
                    (cursor.int(8)?, Ticket(cursor.int(8)?), cursor.int(8)?, cursor.int(8)?);
                let (kind, is_paired) = (*SpanKind::ALL.get(cursor.int(2)? as usize)?, cursor.int(2)? != 0);
                let agent = cursor.int(4)? as u32;
                Self::Ran(time, Ran { ticket, kind, agent, begin_ns, end_ns, is_paired, name: cursor.0 })
            }
            BLOB => Self::Blob(bytes),
            STACK => Self::Stack(cursor.int(4)? as u32),
            PIECE => Self::Piece(Piece::decode(cursor)?),
            NOTICE => Self::Notice(rmp_serde::from_slice(bytes).ok()?),
            _ => return None,
        })
    }
}
