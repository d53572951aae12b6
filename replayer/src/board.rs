//! What the supervisor and its workers share: counters in memory, which outlive a worker's crash, and a stream of events.

use crate::experiments::{Gauges, Yield};
use crate::report::Difference;
use anyhow::Result;
use hiptape_formats::ids::Seq;
use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

/// How many processes can share memory by IPC in one trace.
pub const MAX_WORKERS: usize = 256;
const TOKEN_SIZE: usize = 64;
/// The most recent IPC handles that can be opened.
const TOKENS: usize = 4096;

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Something that the user should know, and that changes no verdict.
    Note(String),
    /// The replay is not faithful.
    Doubt(String),
    /// A reason why finding no difference proves too little.
    Unproven(String),
    /// A reason why a difference, if there is one, may be the replay's own doing.
    Caveat(String),
    /// Bytes differ that still hold what new memory was filled with.
    Unwritten(Difference),
    Differs(Difference),
    /// A GPU fault, or an abort that may stand for one, showed at this call.
    Faulted(Seq),
    Reproduced(String),
    /// How the recorded process failed, which the supervisor needs if this one crashes or hangs.
    Expects(crate::failure::Failure),
    /// A recorded address is taken in this process, so another layout is worth a try.
    AddressTaken,
    /// The replay cannot be at this level, for this reason, and may be at that one.
    OtherLevel(crate::library::Called, String),
    /// What an experiment has found or made.
    Yields(Yield),
    Finished,
}

#[repr(C, align(64))]
pub struct Progress {
    pub turns: AtomicU64,
    pub calls: AtomicU64,
    pub checked_bytes: AtomicU64,
    /// The last call that was issued.
    pub seq: AtomicU64,
    /// How many of the calls that never returned have been issued, and have not returned here either.
    pub stuck_calls: AtomicU64,
    /// The recorded time of its next turn, which workers that share memory wait for.
    pub next_time: AtomicU64,
    pub gauges: Gauges,
}

impl Progress {
    pub fn seq(&self) -> Seq {
        Seq(self.seq.load(Relaxed))
    }
}

#[repr(C)]
struct Layout {
    workers: [Progress; MAX_WORKERS],
    token_count: AtomicU64,
    /// The recorded handle, and the one that stands for it now.
    tokens: [[[AtomicU8; TOKEN_SIZE]; 2]; TOKENS],
}

pub struct Board(MmapRaw);

impl Board {
    pub fn map(file: &File) -> Result<Self> {
        file.set_len(size_of::<Layout>() as u64)?;
        Ok(Self(MmapRaw::map_raw(file)?))
    }

    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is large enough and page-aligned, and holds only atomics, for which zeros are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub fn progress(&self, worker: usize) -> &Progress {
        &self.layout().workers[worker]
    }

    /// Whether every other worker has taken all its turns before `time`.
    pub fn has_reached(&self, time: u64, worker: usize, workers: usize) -> bool {
        (0..workers).all(|other| other == worker || self.progress(other).next_time.load(Acquire) > time)
    }

    pub fn publish_token(&self, recorded: &[u8], live: &[u8]) {
        let entry = &self.layout().tokens[self.layout().token_count.fetch_add(1, AcqRel) as usize % TOKENS];
        for (cells, bytes) in entry.iter().zip([recorded, live]) {
            cells.iter().zip(bytes).for_each(|(cell, &byte)| cell.store(byte, Release));
        }
    }

    pub fn token(&self, recorded: &[u8]) -> Option<Vec<u8>> {
        let read =
            |cells: &[AtomicU8]| cells.iter().take(recorded.len()).map(|cell| cell.load(Acquire)).collect::<Vec<_>>();
        let newest_first = (0..self.layout().token_count.load(Acquire) as usize).rev().take(TOKENS);
        newest_first
            .map(|index| &self.layout().tokens[index % TOKENS])
            .find(|[old, _]| read(old) == recorded)
            .map(|[_, live]| read(live))
    }
}

/// A worker's end of it all.
pub struct Reporter {
    pub board: Board,
    pub worker: usize,
    events: File,
    topics: Mutex<HashSet<String>>,
}

impl Reporter {
    pub fn new(board: Board, worker: usize, events: File) -> Self {
        Self { board, worker, events, topics: Mutex::default() }
    }

    pub fn progress(&self) -> &Progress {
        self.board.progress(self.worker)
    }

    pub fn send(&self, event: Event) {
        let line = serde_json::to_string(&event).expect("an event is plain data") + "\n";
        // With the supervisor gone, this process is about to be killed.
        _ = (&self.events).write_all(line.as_bytes());
    }

    /// Sends only the first event on each topic.
    pub fn send_once(&self, topic: &str, event: impl FnOnce() -> Event) {
        let mut topics = self.topics.lock().expect("a panic ends the worker");
        if !topics.contains(topic) {
            topics.insert(topic.into());
            self.send(event());
        }
    }

    /// Ends the worker at once: the GPU may be stuck, and other threads may be inside HIP.
    pub fn stop(&self, events: impl IntoIterator<Item = Event>) -> ! {
        events.into_iter().chain([Event::Finished]).for_each(|event| self.send(event));
        // SAFETY: neither call has a precondition. The flush is for what kernels printed.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(0)
        }
    }
}
