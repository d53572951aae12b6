//! The trace that all rings are drained into, the ids that it has given out, and the room that it has left.

use crate::endings::Endings;
use crate::spans::Spans;
use crate::stacks::Stacks;
use crate::trace_file::{Room, TraceFile};
use crate::write_behind::{MAX_QUEUED, WriteBehind};
use hiptape_channel::{Calibration, CheckpointStep};
use hiptape_formats::api::{Library, Model};
use hiptape_formats::ids::{CallerId, FunctionId, ProcessId, ThreadId};
use hiptape_formats::trace::{AddedFunction, Encoder, Fact, Header, Thread};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;
use std::io::Result;

/// The disk is asked again after this many bytes of messages.
const MAX_ALLOWANCE: u64 = 16 << 20;
/// With this much room, all that the writer can be holding fits as well.
const AMPLE_ROOM: u64 = MAX_QUEUED as u64 + (256 << 20);
/// No message adds more to the file than its own size and this, and no flush adds more than that for its frames.
const MESSAGE_OVERHEAD: u64 = 32;
const FLUSH_OVERHEAD: u64 = 2048;

pub struct Sink {
    pub writer: Encoder<WriteBehind>,
    pub file: TraceFile,
    /// What the user has been told.
    pub warnings: FxHashSet<String>,
    say: fn(&str),
    pub spans: Spans,
    pub stacks: Stacks,
    pub endings: Endings,
    /// What processes have said of their checkpoints, until the policy has heard it.
    pub steps: Vec<(ProcessId, CheckpointStep)>,
    pub calibration: Calibration,
    /// RCCL has been loaded.
    pub has_network: bool,
    /// The PCI address of each device of each process.
    pub devices: FxHashMap<ProcessId, Vec<String>>,
    /// How many more bytes of messages are known to fit, uncompressed.
    allowance: u64,
    origin: u64,
    last_time: u64,
    processes: FxHashMap<u32, u32>,
    threads: FxHashMap<(ProcessId, u32), u32>,
    callers: FxHashMap<String, u32>,
    undeclared: FxHashMap<(String, Library), u32>,
}

impl Sink {
    pub fn new(file: TraceFile, header: &Header, calibration: Calibration, origin: u64, say: fn(&str)) -> Result<Self> {
        let (warnings, stacks, devices, processes, threads, callers, undeclared) = Default::default();
        Ok(Self {
            writer: Encoder::with_sink(WriteBehind::new(file.clone())?, header)?,
            file,
            warnings,
            say,
            spans: Spans::new(origin),
            stacks,
            endings: Endings::default(),
            steps: Vec::new(),
            calibration,
            has_network: false,
            devices,
            allowance: 0,
            origin,
            last_time: 0,
            processes,
            threads,
            callers,
            undeclared,
        })
    }

    /// Fails if a message of this size might not fit. All that came before it has been written then.
    #[inline]
    pub fn admit(&mut self, size: usize) -> Result<()> {
        let cost = size as u64 + MESSAGE_OVERHEAD;
        if cost > self.allowance {
            self.renew_allowance(cost)?;
        }
        self.allowance -= cost;
        Ok(())
    }

    #[cold]
    fn renew_allowance(&mut self, cost: u64) -> Result<()> {
        let mut room = self.file.room();
        if room.0 < AMPLE_ROOM + cost {
            self.writer.flush()?;
            room = self.file.room();
        }
        let Room(bytes, too_much) = room;
        self.allowance = bytes.saturating_sub(FLUSH_OVERHEAD).min(MAX_ALLOWANCE.max(cost));
        if cost <= self.allowance { Ok(()) } else { Err(too_much) }
    }

    /// The next message must ask for room again.
    pub fn forget_allowance(&mut self) {
        self.allowance = 0;
    }

    /// Writes all that is waiting. Time has passed, in which others may have filled the disk.
    pub fn flush(&mut self) -> Result<()> {
        self.settle_spans(false)?;
        self.forget_allowance();
        self.writer.flush()
    }

    /// The trace's time for a message: later than every one before it, so that times alone give the order.
    #[inline]
    pub fn stamp(&mut self, ticks: u64) -> u64 {
        self.last_time = self.time_ns(ticks).max(self.last_time + 1);
        self.last_time
    }

    #[inline]
    pub fn time_ns(&self, ticks: u64) -> u64 {
        self.calibration.ns(ticks).saturating_sub(self.origin)
    }

    pub fn gap(&mut self, reason: String) {
        if self.warn(&reason) {
            self.writer.fact(Fact::Gap { reason });
        }
    }

    /// Returns whether it is news.
    pub fn warn(&mut self, warning: &str) -> bool {
        let is_news = self.warnings.insert(warning.into());
        if is_news {
            (self.say)(warning);
        }
        is_news
    }

    /// `None` for the partitions of one GPU, which share an address.
    pub fn device_at(&self, process: ProcessId, pci: &str) -> Option<u32> {
        let mut found = (0..).zip(self.devices.get(&process)?).filter(|(_, known)| *known == pci);
        found.next().filter(|_| found.next().is_none()).map(|(device, _)| device)
    }

    pub fn settle_spans(&mut self, is_end: bool) -> Result<()> {
        self.spans.settle(is_end);
        self.write_spans()
    }

    #[inline]
    pub fn write_spans(&mut self) -> Result<()> {
        self.spans.ready.drain(..).try_for_each(|span| self.writer.span(span))
    }

    /// `key` is the same for all threads of one program image.
    pub fn process(&mut self, key: u32, fact: impl FnOnce() -> Fact) -> ProcessId {
        let known = self.processes.get(&key).copied();
        ProcessId(known.unwrap_or_else(|| intern(&mut self.processes, key, &mut self.writer, fact())))
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(intern(&mut self.threads, (thread.process, thread.tid), &mut self.writer, Fact::Thread(thread)))
    }

    pub fn caller(&mut self, path: String) -> CallerId {
        self.has_network |= Library::is_networked_file(&path);
        CallerId(intern(&mut self.callers, path.clone(), &mut self.writer, Fact::Caller { path }))
    }

    pub fn undeclared(&mut self, name: String, library: Library) -> FunctionId {
        let key = (name, library);
        let number = self.undeclared.get(&key).copied().unwrap_or_else(|| {
            let function = AddedFunction { name: key.0.clone(), library, declaration: library.declaration(&key.0) };
            intern(&mut self.undeclared, key, &mut self.writer, Fact::Function(function))
        });
        FunctionId(Model::builtin().functions.len() as u32 + number)
    }
}

/// The key's id. A new key gets the next one, and its fact is written.
fn intern<K: Eq + Hash>(ids: &mut FxHashMap<K, u32>, key: K, writer: &mut Encoder<WriteBehind>, fact: Fact) -> u32 {
    let next = ids.len() as u32;
    *ids.entry(key).or_insert_with(|| {
        writer.fact(fact);
        next
    })
}
