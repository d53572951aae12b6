//! The trace that all rings are drained into, the ids that it has given out, and the room that it has left.

use crate::endings::Endings;
use crate::spans::Spans;
use crate::stacks::Stacks;
use crate::trace_file::{Limits, Room, TraceFile};
use crate::windows::Windows;
use crate::write_behind::MAX_QUEUED;
use hiptape_channel::{Calibration, CheckpointStep};
use hiptape_formats::api::{Declarations, Library, RECORDER};
use hiptape_formats::ids::{CallerId, FunctionId, ProcessId, ThreadId};
use hiptape_formats::trace::{AddedFunction, Fact, Header, Thread};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs::File;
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
    pub writer: Windows,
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
    pub fn new(
        file: File,
        limits: Limits,
        header: &Header,
        calibration: Calibration,
        origin: u64,
        say: fn(&str),
    ) -> Result<Self> {
        let (warnings, stacks, devices, processes, threads, callers, undeclared) = Default::default();
        Ok(Self {
            writer: Windows::new(TraceFile::new(file, &limits), limits, header)?,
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
        loop {
            let mut room = self.writer.room();
            if room.0 / self.writer.count() < AMPLE_ROOM + cost {
                self.writer.flush()?;
                room = self.writer.room();
            }
            let Room(bytes, too_much) = room;
            // `--keep` goes by the files' sizes, so little may wait to be written while there is little room.
            let most = if self.writer.is_keeping() { (bytes / 16).min(MAX_ALLOWANCE) } else { MAX_ALLOWANCE };
            self.allowance = (bytes / self.writer.count()).saturating_sub(FLUSH_OVERHEAD).min(most.max(cost));
            if cost <= self.allowance || self.writer.is_closed() {
                self.allowance = self.allowance.max(cost);
                return Ok(());
            }
            if !self.writer.relieve(&too_much, self.last_time)? {
                return Err(too_much);
            }
        }
    }

    /// Whether the trace must show how long nothing happened, even if hiptape is killed with the command.
    pub fn needs_heartbeat(&self) -> bool {
        self.has_network || self.writer.is_keeping()
    }

    /// Drops what `--keep` no longer needs, a little at a time. Returns whether there is more to do.
    pub fn tend(&mut self) -> Result<bool> {
        let is_busy = self.writer.tend(self.last_time)?;
        for warning in std::mem::take(&mut self.writer.warnings) {
            self.warn(&warning);
        }
        Ok(is_busy)
    }

    /// Follows what a process says of its checkpoint, or of its window.
    pub fn follow(&mut self, process: ProcessId, step: &CheckpointStep, ticks: u64) -> Result<()> {
        let now_ns = self.stamp(ticks);
        match step {
            CheckpointStep::Outside => self.writer.put_outside(process),
            CheckpointStep::Begin => self.writer.begin_checkpoint(process, now_ns),
            CheckpointStep::End { .. } => self.end_checkpoint(process)?,
            CheckpointStep::Abandon { .. } => self.writer.abandon_checkpoint(process),
            CheckpointStep::WindowEnds => self.writer.end_window_of(process),
        }
        self.forget_allowance();
        Ok(())
    }

    fn end_checkpoint(&mut self, process: ProcessId) -> Result<()> {
        let recorder = self.caller(RECORDER.into());
        let Some(mut setup) = self.writer.lay_out(process, recorder)? else { return Ok(()) };
        setup.delay(self.last_time + 1);
        self.last_time = setup.checkpoint.time_ns;
        self.writer.end_checkpoint(process, setup)
    }

    /// The most that a new checkpoint can take. What is unchanged or repeated takes less than its size.
    pub fn room_for_checkpoint(&self) -> u64 {
        self.writer.room_for_checkpoint()
    }

    /// Whether `--max-size` needs one before `--keep` does.
    pub fn wants_checkpoint(&self) -> bool {
        self.writer.wants_checkpoint()
    }

    pub fn takes_checkpoint(&self) -> bool {
        self.writer.takes_checkpoint()
    }

    /// Returns what copies the trace as it is now, for another thread to call. That gives the number of its calls.
    pub fn save(&mut self, copy: File) -> Result<impl FnOnce() -> Result<u64> + Send + use<>> {
        self.settle_spans(false)?;
        let now_ns = self.now_ns();
        self.writer.save(now_ns, copy)
    }

    /// Says that the trace is whole as it is now. It can still grow.
    pub fn mark_cut(&mut self) -> Result<()> {
        self.writer.fact(Fact::Cut { time_ns: self.last_time + 1 });
        self.flush()
    }

    /// Ends the trace, whatever the command goes on to do.
    pub fn end_window(&mut self) -> Result<()> {
        self.settle_spans(true)?;
        self.writer.close(self.last_time + 1)
    }

    /// Without moving the stamps on, since earlier messages may still be on their way.
    fn now_ns(&self) -> u64 {
        hiptape_channel::now().saturating_sub(self.origin).max(self.last_time + 1)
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
        FunctionId(Declarations::builtin().iter().map(|library| library.functions.len() as u32).sum::<u32>() + number)
    }
}

/// The key's id. A new key gets the next one, and its fact is written.
fn intern<K: Eq + Hash>(ids: &mut FxHashMap<K, u32>, key: K, writer: &mut Windows, fact: Fact) -> u32 {
    let next = ids.len() as u32;
    *ids.entry(key).or_insert_with(|| {
        writer.fact(fact);
        next
    })
}
