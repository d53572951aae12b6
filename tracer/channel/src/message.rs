//! What a thread sends. The two that every call needs are raw bytes; the rare ones are MessagePack.

use crate::{Receiver, Sender};
use hiptape_formats::api::Library;
use hiptape_formats::bytes::Cursor;
use hiptape_formats::trace::{Blocks, Fact};
use serde::{Deserialize, Serialize};

const ENTER: u32 = 0;
const LEAVE: u32 = 1;
const BLOB: u32 = 2;
const NOTICE: u32 = 3;

pub struct Enter<'a> {
    pub time: u64,
    /// An id in the built-in model, or `None` after a [`Notice::Undeclared`].
    pub function: Option<u32>,
    /// Counts this thread's [`Notice::Caller`]s, from 0.
    pub caller: u32,
    pub args: &'a [u8],
    pub inputs: Blocks<'a>,
}

/// Ends the thread's innermost call.
pub struct Leave<'a> {
    pub time: u64,
    pub result: &'a [u8],
    pub outputs: Blocks<'a>,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// A ring's first message. `process` is the same for the threads of one program image.
    Thread {
        process: u32,
        pid: u32,
        parent_pid: u32,
        command: Vec<String>,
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
}

pub enum Message<'a> {
    Enter(Enter<'a>),
    Leave(Leave<'a>),
    /// Sent ahead of the call or fact that holds it, in which its id is a placeholder.
    Blob(&'a [u8]),
    Notice(Box<Notice>),
    /// The program wrote over its ring.
    Garbled,
}

impl Sender {
    pub fn enter(&mut self, enter: Enter) {
        let sizes = [enter.function.unwrap_or(u32::MAX), enter.caller, enter.args.len() as u32].map(u32::to_le_bytes);
        self.send(ENTER, &[&enter.time.to_le_bytes(), sizes.as_flattened(), enter.args, enter.inputs.0]);
    }

    pub fn leave(&mut self, leave: Leave) {
        let size = (leave.result.len() as u32).to_le_bytes();
        self.send(LEAVE, &[&leave.time.to_le_bytes(), &size, leave.result, leave.outputs.0]);
    }

    pub fn blob(&mut self, bytes: &[u8]) {
        self.send(BLOB, &[bytes]);
    }

    pub fn notice(&mut self, notice: &Notice) {
        self.send(NOTICE, &[&rmp_serde::to_vec(notice).expect("a notice is plain data")]);
    }
}

impl Receiver {
    /// The first message, which stays until [`Self::pop`].
    pub fn peek(&mut self) -> Option<Message<'_>> {
        self.peek_raw().map(|(kind, bytes)| Message::decode(kind, bytes).unwrap_or(Message::Garbled))
    }
}

impl<'a> Message<'a> {
    fn decode(kind: u32, bytes: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(bytes);
        Some(match kind {
            ENTER => {
                let (time, function, caller, len) =
                    (cursor.int(8)?, cursor.int(4)? as u32, cursor.int(4)?, cursor.int(4)?);
                let (function, args) = ((function != u32::MAX).then_some(function), cursor.take(len as usize)?);
                Self::Enter(Enter { time, function, caller: caller as u32, args, inputs: Blocks(cursor.0) })
            }
            LEAVE => {
                let (time, len) = (cursor.int(8)?, cursor.int(4)?);
                Self::Leave(Leave { time, result: cursor.take(len as usize)?, outputs: Blocks(cursor.0) })
            }
            BLOB => Self::Blob(bytes),
            NOTICE => Self::Notice(rmp_serde::from_slice(bytes).ok()?),
            _ => return None,
        })
    }
}
