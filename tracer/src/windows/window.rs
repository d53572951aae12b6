//! One trace that is being written, of the calls that each process has made since it joined.

use super::successor::{Successor, path_of};
use crate::trace_file::TraceFile;
use crate::write_behind::WriteBehind;
use hiptape_formats::ids::{BlobId, CodeId, ProcessId, Seq};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{Encoder, Entry, Header, Trace};
use rustc_hash::FxHashSet;
use std::io::{Error, Result};

/// Consecutive calls of the recording that are consecutive here too.
struct Run {
    first: u64,
    here: u64,
    len: u64,
}

pub struct Window {
    pub encoder: Encoder<WriteBehind>,
    pub file: TraceFile,
    /// `None` for the output.
    pub successor: Option<Successor>,
    /// For each process, whether it takes that one's calls.
    pub members: Vec<bool>,
    /// When its last checkpoint was taken, and its size then.
    pub began_ns: u64,
    pub first_size: u64,
    pub codes: FxHashSet<CodeId>,
    /// The blobs in its file, and those that it needs but leaves in an older window's until that is dropped.
    pub held: Ranges,
    pub owed: Ranges,
    pub owed_bytes: u64,
    /// It is taking those over, and so owes no more.
    pub is_heir: bool,
    /// Why it cannot be written, if it is not the output.
    pub failure: Option<Error>,
    runs: Vec<Run>,
    reader: Option<Trace>,
}

impl Window {
    pub fn new(file: TraceFile, successor: Option<Successor>, header: &Header) -> Result<Self> {
        let encoder = Encoder::with_sink(WriteBehind::new(file.clone())?, header)?;
        let (members, began_ns, first_size, codes, held, owed, owed_bytes, is_heir, failure, runs, reader) =
            Default::default();
        Ok(Self {
            encoder,
            file,
            successor,
            members,
            began_ns,
            first_size,
            codes,
            held,
            owed,
            owed_bytes,
            is_heir,
            failure,
            runs,
            reader,
        })
    }

    #[inline]
    pub fn has(&self, process: ProcessId) -> bool {
        self.members.get(process.index()) == Some(&true)
    }

    pub fn set_member(&mut self, process: ProcessId, is_member: bool) {
        self.members.resize(self.members.len().max(process.index() + 1), false);
        self.members[process.index()] = is_member;
    }

    /// Only the output's failure ends the recording.
    #[inline]
    pub fn attempt(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        match self.failure.is_none().then(|| write(self)) {
            Some(Err(error)) if self.successor.is_some() => self.failure = Some(error),
            Some(result) => return result,
            None => {}
        }
        Ok(())
    }

    /// `seq` counts all calls of the recording.
    #[inline]
    pub fn enter(&mut self, seq: Seq, entry: &Entry) -> Result<()> {
        let here = self.encoder.enter(entry)?.0;
        match self.runs.last_mut() {
            Some(last) if last.first + last.len == seq.0 && last.here + last.len == here => last.len += 1,
            _ => self.runs.push(Run { first: seq.0, here, len: 1 }),
        }
        Ok(())
    }

    /// `None` for a call that it does not hold.
    #[inline]
    pub fn seq_of(&self, seq: Seq) -> Option<Seq> {
        let run = &self.runs[self.runs.partition_point(|run| run.first <= seq.0).checked_sub(1)?];
        (seq.0 - run.first < run.len).then(|| Seq(run.here + seq.0 - run.first))
    }

    pub fn holds(&self, id: BlobId) -> bool {
        self.held.find(id.0).is_some()
    }

    pub fn store(&mut self, id: BlobId, bytes: &[u8]) -> Result<()> {
        if self.owed.find(id.0).is_some() {
            self.owed.remove(id.0..id.0 + 1);
            self.owed_bytes = if self.owed.is_empty() { 0 } else { self.owed_bytes.saturating_sub(bytes.len() as u64) };
        }
        self.held.insert(id.0..id.0 + 1);
        self.encoder.blob_as(id, bytes)
    }

    pub fn owe(&mut self, id: BlobId, len: u64) {
        if !self.holds(id) && self.owed.find(id.0).is_none() {
            self.owed.insert(id.0..id.0 + 1);
            self.owed_bytes += len;
        }
    }

    /// To delete a large file takes seconds, which the rings wait for only if its room is needed now.
    pub fn retire(self, is_urgent: bool) {
        let closing = std::thread::Builder::new().spawn(move || {
            drop(self);
            // SAFETY: it has no precondition. Each window has a thread, whose heap would keep its buffers.
            unsafe { libc::malloc_trim(0) };
        });
        _ = closing.ok().filter(|_| is_urgent).map(|thread| thread.join());
    }

    /// Its file, with all that it has been given.
    pub fn read(&mut self) -> Result<&Trace> {
        self.encoder.flush()?;
        let mut trace =
            self.reader.take().map_or_else(|| Trace::open(&path_of(self.file.file())), Ok).map_err(Error::other)?;
        trace.catch_up().map_err(Error::other)?;
        Ok(self.reader.insert(trace))
    }
}
