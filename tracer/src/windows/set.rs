//! Hands the recording's calls, facts and buffers to each window that takes them.

use super::known::{Known, Process};
use super::successor::path_of;
use super::window::Window;
use crate::trace_file::{Limits, Room, TraceFile};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{BlobId, FunctionId, ProcessId, Seq};
use hiptape_formats::status::NOT_READY;
use hiptape_formats::trace::{BlobIds, DeviceSpan, Entry, Exit, Fact, FrameSink, GpuFault, Header};
use hiptape_state::history::{Contents, History};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::{Read, Result};

pub(super) struct OpenCall {
    seq: Seq,
    pub process: ProcessId,
    function: FunctionId,
    is_in_history: bool,
}

pub struct Windows {
    /// The oldest, which is the output, comes first.
    pub(super) all: Vec<Window>,
    pub(super) header: Header,
    pub(super) limits: Limits,
    /// `None` in a recording that takes no checkpoints.
    pub(super) known: Option<Box<Known>>,
    pub(super) ids: BlobIds,
    /// Only where there is a history.
    pub(super) open: Vec<OpenCall>,
    /// The checkpoints that have begun, for the youngest window.
    pub(super) taking: FxHashMap<ProcessId, Contents>,
    /// How many windows there have been.
    pub(super) count: u64,
    pub(super) has_kept_failure: bool,
    /// For the user.
    pub warnings: Vec<String>,
    done: Vec<ProcessId>,
    calls: u64,
    /// The output takes nothing more.
    is_closed: bool,
}

impl Windows {
    pub fn new(output: TraceFile, limits: Limits, header: &Header) -> Result<Self> {
        let (ids, open, taking, count, has_kept_failure, warnings, done, calls, is_closed) = Default::default();
        let (all, header) = (vec![Window::new(output, None, header)?], header.clone());
        let known = (limits.keep.is_some() || limits.has_window).then(|| Box::new(Known::new()));
        let keeping = limits.keep.map(|keep| Fact::Keeping { duration_ns: keep.as_nanos() as u64 });
        let mut windows = Self {
            all,
            header,
            limits,
            known,
            ids,
            open,
            taking,
            count,
            has_kept_failure,
            warnings,
            done,
            calls,
            is_closed,
        };
        keeping.into_iter().for_each(|fact| windows.fact(fact));
        Ok(windows)
    }

    #[inline]
    pub fn enter(&mut self, process: ProcessId, entry: &Entry) -> Result<Seq> {
        let seq = Seq(self.calls);
        self.calls += 1;
        for window in self.all.iter_mut().filter(|window| window.has(process)) {
            window.attempt(|window| window.enter(seq, entry))?;
        }
        if self.known.is_some() {
            self.remember(process, seq, entry);
        }
        Ok(seq)
    }

    fn remember(&mut self, id: ProcessId, seq: Seq, entry: &Entry) {
        let Some(known) = &mut self.known else { return };
        let (gives_work, process) = (known.gives_work(entry.function), &mut known.processes[id.index()]);
        process.called_ns = entry.start_ns;
        if std::mem::take(&mut process.is_left_behind) {
            let pid = known.facts.processes[id.index()].pid;
            let reason =
                format!("process {pid} was idle and took no checkpoint, so its calls until its next one are missing");
            let lacking = self.all.iter_mut().filter(|window| !window.has(id));
            lacking.for_each(|window| window.encoder.fact(Fact::Gap { reason: reason.clone() }));
        }
        if gives_work {
            process.worked_ns = entry.start_ns;
        }
        let is_in_history = process.history.as_mut().is_some_and(|history| history.enter(&known.model, seq, entry));
        self.open.push(OpenCall { seq, process: id, function: entry.function, is_in_history });
    }

    #[inline]
    pub fn leave(&mut self, seq: Seq, exit: &Exit) {
        for window in self.all.iter_mut().filter(|_| !self.is_closed) {
            window.seq_of(seq).into_iter().for_each(|here| window.encoder.leave(here, exit));
        }
        if let Some((known, index)) = self.known.as_mut().zip(self.open.iter().rposition(|open| open.seq == seq)) {
            let call = self.open.remove(index);
            let process = &mut known.processes[call.process.index()];
            if known.model[call.function].traits.polls {
                process.is_polling = word(exit.result) == NOT_READY;
            }
            let history = process.history.as_mut().filter(|_| call.is_in_history);
            history.into_iter().for_each(|history| history.leave(&known.model, seq, exit));
        }
    }

    #[inline]
    pub fn span(&mut self, span: DeviceSpan) -> Result<()> {
        for window in self.all.iter_mut().filter(|_| !self.is_closed) {
            if let Some(seq) = window.seq_of(span.seq) {
                window.attempt(|window| window.encoder.span(DeviceSpan { seq, ..span }))?;
            }
        }
        Ok(())
    }

    pub fn blob(&mut self, bytes: &[u8]) -> Result<BlobId> {
        self.blob_from(0, bytes)
    }

    /// For the windows from this one on. The first that needs it stores it.
    pub(super) fn blob_from(&mut self, first: usize, bytes: &[u8]) -> Result<BlobId> {
        let (id, _) = self.ids.of(bytes);
        let mut is_stored = false;
        for (index, window) in self.all.iter_mut().enumerate().filter(|_| !self.is_closed) {
            match index >= first && !window.holds(id) {
                true if is_stored && !window.is_heir => window.owe(id, bytes.len() as u64),
                true => window.attempt(|window| window.store(id, bytes))?,
                false => {}
            }
            is_stored |= window.holds(id);
        }
        Ok(id)
    }

    pub fn fact(&mut self, fact: Fact) {
        match fact {
            _ if self.is_closed => return,
            Fact::Ending { process, .. } | Fact::Fault(GpuFault { process, .. }) if self.done.contains(&process) => {
                return;
            }
            Fact::Process { .. } => self.add_process(),
            _ => {}
        }
        self.all.iter_mut().for_each(|window| window.encoder.fact(fact.clone()));
        if let Fact::Ending { process, .. } = fact {
            self.taking.remove(&process);
        }
        self.known.iter_mut().for_each(|known| known.add(fact.clone()));
    }

    /// It is in every window from its first call, unless it says that it starts outside.
    fn add_process(&mut self) {
        let id = ProcessId(self.all[0].members.len() as u32);
        self.all.iter_mut().for_each(|window| window.set_member(id, true));
        if let Some(known) = &mut self.known {
            let mut history = Box::<History>::default();
            history.learn_callers(&known.facts);
            known.processes.push(Process { history: Some(history), ..Process::default() });
        }
    }

    /// For a fact that a process has sent. Code goes only to the windows that have the process.
    pub fn fact_of(&mut self, process: ProcessId, fact: Fact) {
        let (known, code) = match (&mut self.known, &fact) {
            (Some(known), &Fact::Code { id, .. }) => (known, id),
            (Some(known), Fact::Symbol { symbol, .. }) => (known, symbol.code),
            _ => return self.fact(fact),
        };
        known.processes[process.index()].codes.insert(code);
        known.add(fact.clone());
        for window in self.all.iter_mut().filter(|_| !self.is_closed) {
            if window.codes.contains(&code) {
                window.encoder.fact(fact.clone());
            } else if window.has(process) {
                known.introduce(window, [code]);
            }
        }
    }

    /// The process's window has not begun.
    pub fn put_outside(&mut self, process: ProcessId) {
        if self.known.as_ref().is_some_and(|known| known.processes[process.index()].called_ns == 0) {
            self.all.iter_mut().for_each(|window| window.set_member(process, false));
        }
    }

    /// No call that the process enters from now on is written.
    pub fn end_window_of(&mut self, id: ProcessId) {
        self.all.iter_mut().for_each(|window| window.set_member(id, false));
        self.done.extend((!self.done.contains(&id)).then_some(id));
        if let Some(known) = &mut self.known {
            let process = &mut known.processes[id.index()];
            (process.history, process.is_done) = (None, true);
        }
    }

    /// Ends the output, though the command goes on.
    pub fn close(&mut self, time_ns: u64) -> Result<()> {
        self.all.truncate(1);
        self.taking.clear();
        self.fact(Fact::Cut { time_ns });
        self.all[0].members.fill(false);
        self.is_closed = true;
        self.flush()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Returns what copies the output as it is now, and gives the number of its calls.
    pub fn save(&mut self, time_ns: u64, mut copy: File) -> Result<impl FnOnce() -> Result<u64> + Send + use<>> {
        if !self.is_closed {
            self.all[0].encoder.fact(Fact::Cut { time_ns });
        }
        self.flush()?;
        let (size, calls) = (self.all[0].file.size(), self.written_calls());
        let output = File::open(path_of(self.all[0].file.file()))?;
        Ok(move || std::io::copy(&mut output.take(size), &mut copy).map(|_| calls))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.all.iter_mut().try_for_each(|window| window.attempt(|window| window.encoder.flush()))
    }

    /// Flushes, and says that the output holds all that happened until this time.
    pub fn flush_until(&mut self, time_ns: u64) -> Result<()> {
        let mut open = self.all.iter_mut().filter(|_| !self.is_closed);
        open.try_for_each(|window| window.attempt(|window| window.encoder.flush_until(time_ns)))
    }

    /// What the younger windows take, and will take once they have their own copy of all that they need.
    pub(super) fn size_of_successors(&self) -> (u64, u64) {
        let (mut older, mut size, mut owed) = (self.all[0].file.size(), 0, 0);
        for window in &self.all[1..] {
            (size, owed) = (size + window.file.size(), owed + window.owed_bytes.min(older));
            older += window.file.size();
        }
        (size, owed)
    }

    /// All windows share it.
    pub fn room(&self) -> Room {
        self.all[0].file.room(self.size_of_successors())
    }

    pub fn count(&self) -> u64 {
        self.all.len() as u64
    }

    /// How many calls were in the output at the last flush.
    pub fn written_calls(&mut self) -> u64 {
        self.all[0].encoder.sink().written_calls()
    }

    /// Drops the younger windows, and returns once all frames that the output was given have been written.
    pub fn wait_for_output(&mut self) -> Result<()> {
        self.all.truncate(1);
        self.all[0].encoder.sink().flush()
    }

    /// Ends the output with a gap, and without whatever is waiting.
    pub fn give_up(mut self, reason: String) -> Result<()> {
        let output = self.all.swap_remove(0);
        output.file.make_room_for_last_words();
        output.encoder.give_up(reason)
    }
}
