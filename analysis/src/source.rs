//! An open trace, with the names that every reader of it needs.

use anyhow::Result;
use hiptape_formats::code::{KernelArg, KernelNotes};
use hiptape_formats::ids::{CallerId, SymbolId, ThreadId};
use hiptape_formats::machine::host_name;
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::{Process, SymbolKind, Trace};
use hiptape_kernels::{Kernels, Uses};
use rustc_hash::FxHashMap;
use std::fs::read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// A recorder writes at least this often while calls arrive.
const FRESH: Duration = Duration::from_secs(3);

/// A header takes far more, and what goes before it less.
const HEADERLESS_SIZE: u64 = 64;

/// How long the viewer opens its files for, before its first screen.
pub const TIME_TO_OPEN: Duration = Duration::from_millis(30);

pub struct Source {
    pub path: PathBuf,
    pub trace: Trace,
    /// Filled on demand: a framework registers tens of thousands of kernels, and launches few.
    signatures: Mutex<FxHashMap<SymbolId, Arc<Signature>>>,
    kernels: Mutex<Kernels>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::of(path, Trace::open(path)?))
    }

    /// For the viewer, which draws at once and opens the rest in the background.
    pub fn open_within(path: &Path, time: Duration) -> Result<Self> {
        Ok(Self::of(path, Trace::open_until(path, Some(Instant::now() + time))?))
    }

    fn of(path: &Path, trace: Trace) -> Self {
        Self { path: path.into(), trace, signatures: Mutex::default(), kernels: Mutex::default() }
    }

    /// All of a trace that is partly open.
    pub fn whole(&self) -> Option<Self> {
        let mut trace = self.trace.is_partly_open.then(|| self.trace.clone())?;
        _ = trace.catch_up();
        Some(Self::of(&self.path, trace))
    }

    /// The trace with what has been written since, if there is any.
    pub fn caught_up(&self) -> Option<Self> {
        let is_growing = self.trace.facts.end.is_none() && self.path.metadata().ok()?.len() > self.trace.size();
        let mut trace = is_growing.then(|| self.trace.clone())?;
        trace.catch_up().ok()?.then(|| Self::of(&self.path, trace))
    }

    /// Whether the recording goes on: the file has just grown, or a recorded process still runs on this machine.
    pub fn is_live(&self) -> bool {
        let is_here = || host_name() == self.trace.header.host;
        let runs = |process: &Process| {
            let command = read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
            !command.is_empty()
                && process.command.first().is_some_and(|program| command.starts_with(program.as_bytes()))
        };
        let facts = &self.trace.facts;
        facts.end.is_none()
            && !self.trace.is_cut()
            && !self.trace.is_partly_open
            && !self.has_stopped_early()
            && (is_fresh(&self.path) || is_here() && facts.processes.iter().any(runs))
    }

    /// Whether the recorder stopped, as at a size limit or a window's end, while the program carried on.
    pub fn has_stopped_early(&self) -> bool {
        let facts = &self.trace.facts;
        facts.end.is_none() && facts.has_stopped || self.trace.is_cut()
    }

    /// How long ago the recording began.
    pub fn age_ns(&self) -> u64 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        now.saturating_sub(self.trace.header.started_unix_ns)
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn signature(&self, symbol: SymbolId) -> Arc<Signature> {
        let name = || self.trace.facts.symbols.get(&symbol).map_or("unknown", |symbol| &symbol.name);
        let mut signatures = self.signatures.lock().unwrap_or_else(PoisonError::into_inner);
        signatures.entry(symbol).or_insert_with(|| Arc::new(Signature::of(name()))).clone()
    }

    /// Where a kernel's arguments lie, if its code says.
    pub fn layout(&self, kernel: SymbolId) -> Option<&[KernelArg]> {
        let SymbolKind::Kernel { args } = &self.trace.facts.symbols.get(&kernel)?.kind else { return None };
        args.as_deref()
    }

    /// What a kernel does with the pointers at these offsets among its arguments. This may read its code.
    pub fn uses(&self, kernel: SymbolId, pointers: Vec<u32>) -> Arc<Uses> {
        self.kernels.lock().unwrap_or_else(PoisonError::into_inner).uses(&self.trace, kernel, pointers)
    }

    pub fn kernel_notes(&self, kernel: SymbolId) -> Option<KernelNotes> {
        self.kernels.lock().unwrap_or_else(PoisonError::into_inner).notes(&self.trace, kernel).cloned()
    }

    /// The file name of the library or program that made a call.
    pub fn caller(&self, caller: CallerId) -> &str {
        file_name(&self.trace.facts.callers[caller.index()])
    }

    /// Threads count from 1, which is the same in every run where their ids are not.
    pub fn thread_label(&self, thread: ThreadId) -> String {
        format!("thread {}", thread.index() + 1)
    }
}

fn is_fresh(path: &Path) -> bool {
    let age = path.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
    age.is_some_and(|age| age < FRESH)
}

/// Gives a recorder that has just created its file a moment to write the header.
pub fn await_header(path: &Path) {
    let lacks_header = || path.metadata().is_ok_and(|file| file.is_file() && file.len() < HEADERLESS_SIZE);
    let start = Instant::now();
    while lacks_header() && is_fresh(path) && start.elapsed() < FRESH {
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
