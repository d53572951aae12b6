//! Turns one ring's messages into the trace's calls and facts.

use crate::secrets;
use hiptape_channel::{Enter, Leave, Message, Notice, Receiver};
use hiptape_formats::api::{Library, Model};
use hiptape_formats::ids::{BlobId, CallerId, FunctionId, ProcessId, Seq, ThreadId};
use hiptape_formats::trace::{BLOB_SIZE, Blocks, BlocksBuf, Entry, Exit, Fact, Storage, Thread, Writer};
use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io::Result;

/// The trace, and the ids that it has given out.
pub struct Sink {
    pub writer: Writer<File>,
    pub calls: u64,
    pub gaps: Vec<String>,
    origin: u64,
    last_time: u64,
    processes: HashMap<u32, u32>,
    threads: HashMap<(ProcessId, u32), u32>,
    callers: HashMap<String, u32>,
    undeclared: HashMap<(String, Library), u32>,
}

impl Sink {
    pub fn new(writer: Writer<File>, origin: u64) -> Self {
        let (processes, threads, callers, undeclared) = Default::default();
        Self { writer, calls: 0, gaps: Vec::new(), origin, last_time: 0, processes, threads, callers, undeclared }
    }

    /// The trace's time for a message: later than every one before it, so that times alone give the order.
    pub fn stamp(&mut self, time: u64) -> u64 {
        self.last_time = time.saturating_sub(self.origin).max(self.last_time + 1);
        self.last_time
    }

    pub fn gap(&mut self, reason: String) {
        if !self.gaps.contains(&reason) {
            self.gaps.push(reason.clone());
            self.writer.fact(Fact::Gap { reason });
        }
    }
}

/// The key's id. A new key gets the next one, and its fact is written.
fn intern<K: Eq + Hash>(ids: &mut HashMap<K, u32>, key: K, writer: &mut Writer<File>, fact: Fact) -> u32 {
    let next = ids.len() as u32;
    *ids.entry(key).or_insert_with(|| {
        writer.fact(fact);
        next
    })
}

pub struct Source {
    pub receiver: Receiver,
    thread: ThreadState,
}

#[derive(Default)]
struct ThreadState {
    id: ThreadId,
    process: ProcessId,
    callers: Vec<CallerId>,
    undeclared: FunctionId,
    open_calls: Vec<Seq>,
    /// Stored, and waiting for the message that holds them.
    blobs: Vec<BlobId>,
    rewritten: BlocksBuf,
}

impl Source {
    pub fn new(receiver: Receiver) -> Self {
        Self { receiver, thread: ThreadState::default() }
    }

    /// Writes messages up to the first that is stamped after `until`, and returns that one's time.
    pub fn drain(&mut self, until: u64, sink: &mut Sink) -> Result<Option<u64>> {
        while let Some(message) = self.receiver.peek() {
            match message {
                Message::Enter(Enter { time, .. }) | Message::Leave(Leave { time, .. }) if time > until => {
                    return Ok(Some(time));
                }
                Message::Enter(enter) => self.thread.enter(enter, sink)?,
                Message::Leave(leave) => self.thread.leave(leave, sink),
                Message::Blob(bytes) => self.thread.blobs.push(sink.writer.blob(bytes)?),
                Message::Notice(notice) => self.thread.notice(*notice, sink),
                Message::Garbled => sink.gap("the program overwrote the recorder's memory".into()),
            }
            self.receiver.pop();
        }
        Ok(None)
    }
}

impl ThreadState {
    fn enter(&mut self, enter: Enter, sink: &mut Sink) -> Result<()> {
        let entry = Entry {
            function: enter.function.map_or(self.undeclared, FunctionId),
            thread: self.id,
            depth: self.open_calls.len() as u16,
            caller: self.callers.get(enter.caller as usize).copied().unwrap_or_default(),
            start_ns: sink.stamp(enter.time),
            args: enter.args,
            inputs: self.with_blob_ids(enter.inputs),
        };
        let seq = sink.writer.enter(&entry)?;
        self.open_calls.push(seq);
        sink.calls += 1;
        Ok(())
    }

    fn leave(&mut self, leave: Leave, sink: &mut Sink) {
        // A child that was forked inside a call leaves it without having entered it.
        if let Some(seq) = self.open_calls.pop() {
            let exit = Exit {
                end_ns: sink.stamp(leave.time),
                result: leave.result,
                outputs: self.with_blob_ids(leave.outputs),
            };
            sink.writer.leave(seq, &exit);
        }
    }

    fn with_blob_ids<'a>(&'a mut self, blocks: Blocks<'a>) -> Blocks<'a> {
        if self.blobs.is_empty() {
            return blocks;
        }
        let ids: Vec<u8> = self.blobs.drain(..).flat_map(|id| id.0.to_le_bytes()).collect();
        let mut ids = ids.as_slice();
        self.rewritten.clear();
        for mut block in blocks.iter() {
            if let Some(Storage::Blobs(placeholders)) = block.content.data_mut().map(|data| &mut data.storage) {
                *placeholders = ids.split_off(..placeholders.len()).unwrap_or(placeholders);
            }
            self.rewritten.push(block.address, block.content);
        }
        self.rewritten.blocks()
    }

    fn notice(&mut self, notice: Notice, sink: &mut Sink) {
        let writer = &mut sink.writer;
        match notice {
            Notice::Thread { process, pid, parent_pid, command, tid, name } => {
                let fact = Fact::Process { pid, parent_pid, command: secrets::mask(command) };
                let process = ProcessId(intern(&mut sink.processes, process, writer, fact));
                let fact = Fact::Thread(Thread { process, tid, name });
                (self.process, self.id) = (process, ThreadId(intern(&mut sink.threads, (process, tid), writer, fact)));
            }
            Notice::Caller { path } => {
                self.callers.push(CallerId(intern(&mut sink.callers, path.clone(), writer, Fact::Caller { path })));
            }
            Notice::Undeclared { name, library } => {
                let index =
                    intern(&mut sink.undeclared, (name.clone(), library), writer, Fact::Function { name, library });
                self.undeclared = FunctionId(Model::builtin().functions.len() as u32 + index);
            }
            Notice::Fact(Fact::Gap { reason }) => sink.gap(reason),
            Notice::Fact(mut fact) => {
                match &mut fact {
                    Fact::Library { process, .. }
                    | Fact::Version { process, .. }
                    | Fact::Environment { process, .. }
                    | Fact::Devices { process, .. } => *process = self.process,
                    Fact::Code { code, .. } if !code.blobs.is_empty() => {
                        let count = (code.size as usize).div_ceil(BLOB_SIZE);
                        code.blobs = self.blobs.split_off(self.blobs.len().saturating_sub(count));
                    }
                    _ => {}
                }
                writer.fact(fact);
            }
        }
    }
}
