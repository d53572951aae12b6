//! The memory that a controller and its workers share. Its counters outlive a worker's crash.

use super::fault::Fault;
use super::tolerance::{Float, Tolerated};
use anyhow::Result;
use hiptape_formats::ids::Seq;
use memmap2::MmapRaw;
use std::fs::File;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

/// How many processes can share memory by IPC in one trace.
pub const MAX_WORKERS: usize = 256;
/// So much memory is read at a time.
pub const WINDOW_SIZE: usize = 8 << 20;
const TOKEN_SIZE: usize = 64;
/// The most recent IPC handles that can be opened.
const TOKENS: usize = 4096;

#[repr(C, align(64))]
pub struct Progress {
    pub turns: AtomicU64,
    pub calls: AtomicU64,
    pub checked_bytes: AtomicU64,
    /// How many statuses and outputs were the recorded ones.
    pub same_statuses: AtomicU64,
    pub same_outputs: AtomicU64,
    /// As in [`Tolerated`] and [`Counts::needed`]. Errors are never negative, so their bits are ordered as they are.
    tolerated: AtomicU64,
    assumed: AtomicU64,
    largest_error: AtomicU64,
    needed: [AtomicU64; Float::ALL.len()],
    /// One more than the page of the first memory fault, and whether a queue has reported an error.
    faulted_at: AtomicU64,
    queue_failed: AtomicBool,
    /// One more than the call since which work may have missed a change to host memory, or 0.
    missed_since: AtomicU64,
    /// The last call that was issued.
    pub seq: AtomicU64,
    /// How many of the calls that never returned have been issued, and have not returned here either.
    pub stuck_calls: AtomicU64,
    /// The recorded time of its next turn, which workers that share memory wait for.
    pub next_time: AtomicU64,
    /// How much longer the emulator expects to take, or 0.
    pub left_ms: AtomicU64,
    /// As in [`Counts`].
    pub replaced_launches: AtomicU64,
    pub unrolled_graphs: AtomicU64,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The last call that was issued.
    pub reached: Seq,
    pub calls: u64,
    pub checked_bytes: u64,
    pub same_statuses: u64,
    pub same_outputs: u64,
    /// Launches that ran a substitute, and launches of graphs that were queued node by node.
    pub replaced_launches: u64,
    pub unrolled_graphs: u64,
    pub tolerated: Tolerated,
    /// From this call on, work may have missed a change that the CPU made to host memory.
    pub missed_since: Option<Seq>,
    /// For each type that could be assumed, the limit that would have let the differences through.
    pub needed: [f64; Float::ALL.len()],
}

impl Progress {
    pub fn counts(&self) -> Counts {
        let error = |bits: &AtomicU64| f64::from_bits(bits.load(Relaxed));
        let (count, assumed) = (self.tolerated.load(Relaxed), self.assumed.load(Relaxed));
        Counts {
            reached: self.seq(),
            calls: self.calls.load(Relaxed),
            checked_bytes: self.checked_bytes.load(Relaxed),
            same_statuses: self.same_statuses.load(Relaxed),
            same_outputs: self.same_outputs.load(Relaxed),
            replaced_launches: self.replaced_launches.load(Relaxed),
            unrolled_graphs: self.unrolled_graphs.load(Relaxed),
            tolerated: Tolerated { count, assumed, largest_error: error(&self.largest_error) },
            missed_since: self.missed_since.load(Relaxed).checked_sub(1).map(Seq),
            needed: self.needed.each_ref().map(error),
        }
    }

    pub fn note_tolerated(&self, tolerated: Tolerated) {
        self.tolerated.fetch_add(tolerated.count, Relaxed);
        self.assumed.fetch_add(tolerated.assumed, Relaxed);
        self.largest_error.fetch_max(tolerated.largest_error.to_bits(), Relaxed);
    }

    pub fn note_needed(&self, limits: [f64; Float::ALL.len()]) {
        self.needed.iter().zip(limits).for_each(|(needed, limit)| _ = needed.fetch_max(limit.to_bits(), Relaxed));
    }

    pub fn note_missed_since(&self, seq: Option<Seq>) {
        self.missed_since.store(seq.map_or(0, |seq| seq.0 + 1), Relaxed);
    }

    pub fn note_fault(&self, page: u64) {
        _ = self.faulted_at.compare_exchange(0, page.wrapping_add(1), Release, Relaxed);
    }

    pub fn note_queue_error(&self) {
        self.queue_failed.store(true, Release);
    }

    /// How a kernel has failed here, if one has. `status` is what HIP has said of it.
    pub fn fault(&self, status: Option<u64>) -> Option<Fault> {
        let page = self.faulted_at.load(Acquire).checked_sub(1);
        (status.is_some() || page.is_some() || self.queue_failed.load(Acquire)).then_some(Fault { status, page })
    }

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
        file.set_len((size_of::<Layout>() + WINDOW_SIZE) as u64)?;
        Ok(Self(MmapRaw::map_raw(file)?))
    }

    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is large enough and page-aligned, and holds only atomics, for which zeros are valid.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// The first bytes of the place where a worker puts the memory that it is asked to read.
    pub fn window(&self, len: usize) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.0.as_mut_ptr().wrapping_add(size_of::<Layout>()), len.min(WINDOW_SIZE))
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
            let padded = bytes.iter().chain(std::iter::repeat(&0));
            cells.iter().zip(padded).for_each(|(cell, &byte)| cell.store(byte, Release));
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
