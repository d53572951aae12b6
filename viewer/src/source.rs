//! An open trace, with the names that every reader of it needs.

use crate::signature::Signature;
use anyhow::Result;
use hiptape_formats::ids::{CallerId, SymbolId, ThreadId};
use hiptape_formats::trace::Trace;
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

pub struct Source {
    pub path: PathBuf,
    pub trace: Trace,
    /// Filled on demand: a framework registers tens of thousands of kernels, and launches few.
    signatures: Mutex<FxHashMap<SymbolId, Arc<Signature>>>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), trace: Trace::open(path)?, signatures: Mutex::default() })
    }

    pub fn signature(&self, symbol: SymbolId) -> Arc<Signature> {
        let name = || self.trace.facts.symbols.get(&symbol).map_or("unknown", |symbol| &symbol.name);
        let mut signatures = self.signatures.lock().unwrap_or_else(PoisonError::into_inner);
        signatures.entry(symbol).or_insert_with(|| Arc::new(Signature::of(name()))).clone()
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

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
