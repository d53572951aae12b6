//! Gathers the blocks of the entry or exit that a thread is about to send.

use crate::window;
use hiptape_channel::{Clock, Enter, EnterHead, Leave, Notice, Options, Sender, Session};
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{BLOB_SIZE, BlocksBuf, Circumstance, Content, Data, Fact, Storage};

/// Shorter contents cost less in the call itself than as a blob.
const MAX_INLINE: usize = 128;

/// The kinds of [`Content`] that hold buffer contents.
#[derive(Clone, Copy)]
pub enum Payload {
    Upload,
    ReadBack,
    Changed,
}

impl Payload {
    fn holding(self, data: Data) -> Content {
        match self {
            Self::Upload => Content::Upload(data),
            Self::ReadBack => Content::ReadBack(data),
            Self::Changed => Content::Changed(data),
        }
    }
}

pub struct Outbox {
    pub sender: Sender,
    pub session: &'static Session,
    pub clock: Clock,
    pub light: bool,
    pub device_times: bool,
    pub stacks: bool,
    pub collectives: bool,
    /// The slot of the next entry's stack.
    pub stack: Option<u32>,
    pub blocks: BlocksBuf,
}

impl Outbox {
    pub fn new(sender: Sender, session: &'static Session) -> Self {
        let Options { light, device_times, stacks, collectives } = session.options();
        Self {
            sender,
            session,
            clock: session.clock(),
            light,
            device_times,
            stacks,
            collectives,
            stack: None,
            blocks: BlocksBuf::new(),
        }
    }

    /// Adds a block of buffer contents.
    pub fn buffer(&mut self, address: u64, bytes: &[u8], kind: Payload) {
        if window::is_outside() {
            return;
        }
        if bytes.len() <= MAX_INLINE {
            return self.blocks.push(address, kind.holding(Data::inline(bytes)));
        }
        let placeholders = vec![0; 8 * self.blobs(bytes)];
        self.blocks
            .push(address, kind.holding(Data { len: bytes.len() as u64, storage: Storage::Blobs(&placeholders) }));
    }

    /// Returns how many it sent.
    pub fn blobs(&mut self, bytes: &[u8]) -> usize {
        bytes.chunks(BLOB_SIZE).for_each(|blob| self.sender.blob(blob));
        bytes.len().div_ceil(BLOB_SIZE)
    }

    pub fn fact(&mut self, fact: Fact) {
        self.sender.notice(&Notice::Fact(fact));
    }

    pub fn circumstance(&mut self, circumstance: Circumstance) {
        // The collector fills in the process.
        self.fact(Fact::Circumstance { process: ProcessId(0), circumstance });
    }

    pub fn gap(&mut self, reason: String) {
        self.fact(Fact::Gap { reason });
    }

    pub fn enter(&mut self, function: Option<u32>, caller: u32, args: &[u8]) {
        let head = EnterHead { time: self.clock.ticks(), function, caller, stack: self.stack.take() };
        self.sender.enter(Enter { head, args, inputs: self.blocks.blocks() });
        self.blocks.clear();
    }

    pub fn leave(&mut self, time: u64, result: &[u8]) {
        self.sender.leave(Leave { time, result, outputs: self.blocks.blocks() });
        self.blocks.clear();
    }
}
