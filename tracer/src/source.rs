//! Turns one ring's messages into the trace's calls and facts.

use crate::sink::Sink;
use crate::spans::{GraphShape, Issued};
use hiptape_channel::{Enter, Leave, Message, Notice, Queued, Receiver};
use hiptape_formats::ids::{BlobId, CallerId, FunctionId, ProcessId, Seq, StackId, ThreadId};
use hiptape_formats::secrets::Masker;
use hiptape_formats::trace::{
    BLOB_SIZE, Blocks, BlocksBuf, Circumstance, Content, Entry, Exit, Fact, GpuFault, Storage, SymbolKind, Thread,
};
use rustc_hash::FxHashMap;
use std::io::Result;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

pub struct Source {
    pub receiver: Receiver,
    thread: ThreadState,
}

#[derive(Default)]
struct ThreadState {
    id: ThreadId,
    /// Until its first call. HIP's own threads report device times, and make none.
    unannounced: Option<Thread>,
    process: ProcessId,
    /// The process's current one, when the thread began.
    folder: PathBuf,
    callers: Vec<CallerId>,
    undeclared: FunctionId,
    open_calls: Vec<Seq>,
    last_entry_ns: u64,
    graphs: FxHashMap<u32, Option<Rc<GraphShape>>>,
    /// Stored, and waiting for the message that holds them.
    blobs: Vec<BlobId>,
    stacks: FxHashMap<u32, Option<StackId>>,
    /// The slot of the next exit's stack.
    exit_stack: Option<u32>,
    rewritten: BlocksBuf,
}

impl Source {
    pub fn new(receiver: Receiver) -> Self {
        Self { receiver, thread: ThreadState::default() }
    }

    /// Writes messages up to the first whose time is in `later`, and returns that time.
    pub fn drain(&mut self, later: Range<u64>, sink: &mut Sink) -> Result<Option<u64>> {
        while let Some((size, message)) = self.receiver.peek() {
            if let Some(time) = message.time().filter(|time| later.contains(time)) {
                return Ok(Some(time));
            }
            sink.admit(size)?;
            match message {
                Message::Enter(enter) => self.thread.enter(enter, sink)?,
                Message::Leave(leave) => self.thread.leave(leave, sink),
                Message::Queued(queued) => self.thread.queued(queued, sink),
                Message::Ran(time, ran) => {
                    sink.spans.ran(&ran, sink.time_ns(time));
                    sink.write_spans()?;
                }
                Message::Blob(bytes) => self.thread.blobs.push(sink.writer.blob(bytes)?),
                Message::Stack(slot) => self.thread.exit_stack = Some(slot),
                Message::Piece(piece) => sink.writer.piece(self.thread.process, piece)?,
                Message::Notice(notice) => self.thread.notice(*notice, sink)?,
                Message::Garbled => sink.gap("the program overwrote the recorder's memory".into()),
            }
            self.receiver.pop();
        }
        Ok(None)
    }
}

impl ThreadState {
    fn enter(&mut self, enter: Enter, sink: &mut Sink) -> Result<()> {
        if let Some(thread) = self.unannounced.take() {
            self.id = sink.thread(thread);
        }
        self.last_entry_ns = sink.stamp(enter.head.time);
        let process = self.process;
        let entry = Entry {
            function: enter.head.function.map_or(self.undeclared, FunctionId),
            thread: self.id,
            depth: self.open_calls.len() as u16,
            caller: self.callers.get(enter.head.caller as usize).copied().unwrap_or_default(),
            start_ns: self.last_entry_ns,
            args: enter.args,
            inputs: self.completed(enter.inputs, enter.head.stack),
        };
        let seq = sink.writer.enter(process, &entry)?;
        self.open_calls.push(seq);
        Ok(())
    }

    fn leave(&mut self, leave: Leave, sink: &mut Sink) {
        let stack = self.exit_stack.take();
        // A child that was forked inside a call leaves it without having entered it.
        if let Some(seq) = self.open_calls.pop() {
            let exit = Exit {
                end_ns: sink.stamp(leave.time),
                result: leave.result,
                outputs: self.completed(leave.outputs, stack),
            };
            sink.writer.leave(seq, &exit);
        }
    }

    fn queued(&self, Queued { ticket, device, graph }: Queued, sink: &mut Sink) {
        let Some(&seq) = self.open_calls.last() else { return };
        let shape = graph.and_then(|slot| self.graphs.get(&slot)?.clone());
        let (process, start_ns) = (self.process, self.last_entry_ns);
        sink.spans.queued(Issued { ticket, seq, process, start_ns, device, shape, is_reported: false });
    }

    /// With the blobs that were sent ahead of them, and the stack in this slot.
    #[inline]
    fn completed<'a>(&'a mut self, blocks: Blocks<'a>, slot: Option<u32>) -> Blocks<'a> {
        let stack = slot.and_then(|slot| *self.stacks.get(&slot)?);
        if self.blobs.is_empty() && stack.is_none() {
            return blocks;
        }
        self.rewritten.clear();
        if self.blobs.is_empty() {
            self.rewritten.extend(blocks)
        } else {
            self.add_with_blobs(blocks)
        }
        stack.into_iter().for_each(|id| self.rewritten.push(0, Content::Stack(id)));
        self.rewritten.blocks()
    }

    #[cold]
    fn add_with_blobs(&mut self, blocks: Blocks) {
        let ids: Vec<u8> = self.blobs.drain(..).flat_map(|id| id.0.to_le_bytes()).collect();
        let mut ids = ids.as_slice();
        for mut block in blocks.iter() {
            if let Some(Storage::Blobs(placeholders)) = block.content.data_mut().map(|data| &mut data.storage) {
                *placeholders = ids.split_off(..placeholders.len()).unwrap_or(placeholders);
            }
            self.rewritten.push(block.address, block.content);
        }
    }

    fn notice(&mut self, notice: Notice, sink: &mut Sink) -> Result<()> {
        match notice {
            Notice::Thread { process, pid, parent_pid, command, folder, tid, name } => {
                self.folder = folder.into();
                let fact =
                    || Fact::Process { pid, parent_pid, command: Masker { folder: &self.folder }.command(command) };
                let process = sink.process(process, fact);
                sink.endings.watch(pid, process);
                (self.process, self.unannounced) = (process, Some(Thread { process, tid, name }));
            }
            Notice::Caller { path } => self.callers.push(sink.caller(path)),
            Notice::Undeclared { name, library } => self.undeclared = sink.undeclared(name, library),
            Notice::Graph { slot, nodes } => _ = self.graphs.insert(slot, sink.spans.shape(&nodes).map(Rc::new)),
            Notice::Stack { slot, files, frames, is_whole, mut python } => {
                let native = sink.stacks.native(&files, &frames, is_whole);
                sink.stacks.mark_installed(&mut python);
                if sink.stacks.is_crowded() {
                    sink.warn("there were too many distinct stacks, so the later ones have at most their own line");
                }
                let (id, fact) = sink.stacks.intern(native.into_iter().chain(python).collect()).unzip();
                fact.flatten().into_iter().for_each(|fact| sink.writer.fact(fact));
                self.stacks.insert(slot, id);
            }
            Notice::Fault { time, address, reasons, pci } => {
                let (process, time_ns) = (self.process, sink.stamp(time));
                let device = pci.and_then(|pci| sink.device_at(process, &pci));
                sink.writer.fact(Fact::Fault(GpuFault { process, time_ns, address, reasons, device }));
            }
            Notice::Checkpoint { time, step } => {
                sink.follow(self.process, &step, time)?;
                sink.steps.push((self.process, step));
            }
            Notice::Fence { .. } => {}
            Notice::Warning(warning) => _ = sink.warn(&warning),
            Notice::Fact(Fact::Gap { reason }) => sink.gap(reason),
            Notice::Fact(mut fact) => {
                match &mut fact {
                    Fact::Library { process, .. } => {
                        *process = self.process;
                        // The writer adds the library's declarations.
                        sink.forget_allowance();
                    }
                    Fact::Version { process, .. } => *process = self.process,
                    Fact::Circumstance { process, circumstance } => {
                        *process = self.process;
                        if let Circumstance::Exiting { time_ns: ticks, .. } = circumstance {
                            *ticks = sink.time_ns(*ticks);
                        }
                    }
                    Fact::Environment { process, variables } => {
                        *process = self.process;
                        let masker = Masker { folder: &self.folder };
                        variables.iter_mut().for_each(|(name, value)| *value = masker.variable(name, value));
                    }
                    Fact::Devices { process, devices } => {
                        *process = self.process;
                        sink.devices.insert(*process, devices.iter().map(|device| device.pci.clone()).collect());
                    }
                    Fact::Code { code, .. } if !code.blobs.is_empty() => {
                        let count = (code.size as usize).div_ceil(BLOB_SIZE);
                        code.blobs = self.blobs.split_off(self.blobs.len().saturating_sub(count));
                    }
                    Fact::Symbol { id, symbol } if matches!(symbol.kind, SymbolKind::Kernel { .. }) => {
                        sink.spans.name_kernel(*id, &symbol.name);
                    }
                    _ => {}
                }
                sink.writer.fact_of(self.process, fact);
            }
        }
        Ok(())
    }
}
