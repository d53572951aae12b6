//! Compresses and writes frames on another thread. A program waits for the collector during an upload, and need not
//! wait for zstd and the disk as well.

use crate::trace_file::TraceFile;
use hiptape_formats::trace::{FrameSink, FrameWriter, RawFrame};
use std::io::{Error, Result};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The memory of all frames that wait.
pub const MAX_QUEUED: usize = 96 << 20;
/// Nor do more wait than can be written in this time, since they are lost if the collector is killed.
const MAX_DELAY: Duration = Duration::from_millis(300);
/// The speed of writing is an average over about this many bytes.
const SPEED_WINDOW: f64 = 16e6;

pub struct WriteBehind {
    /// Each frame goes with the number of failures that had been reported by then.
    frames: Sender<(RawFrame, u32)>,
    results: Receiver<Written>,
    /// It comes after `frames`, whose end ends the thread.
    _thread: Joined,
    failures: u32,
    /// The bytes of the frames that wait, and the memory that holds them.
    queued: usize,
    queued_memory: usize,
    spare: Vec<Vec<u8>>,
    /// Bytes and seconds, in which the older count less.
    recent: (f64, f64),
    calls: u64,
}

/// Waits for a thread, so that its file is closed once this has been dropped.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

struct Written {
    bytes: Vec<u8>,
    result: Result<()>,
    took: Duration,
    calls: u64,
}

impl WriteBehind {
    pub fn new(file: TraceFile) -> Result<Self> {
        let mut writer = FrameWriter::new(file)?;
        let ((frames, queue), (report, results)) = (channel::<(RawFrame, u32)>(), channel());
        let thread = std::thread::Builder::new().spawn(move || {
            let mut failures = 0;
            for (frame, reported) in queue {
                let started = Instant::now();
                // One that was sent in ignorance of a failure may refer to what was lost.
                let result = if reported == failures { writer.write(&frame) } else { Ok(()) };
                failures += u32::from(result.is_err());
                _ = report.send(Written { bytes: frame.bytes, result, took: started.elapsed(), calls: writer.calls() });
            }
        })?;
        let (failures, queued, queued_memory, spare, recent, calls) = Default::default();
        Ok(Self {
            frames,
            results,
            _thread: Joined(Some(thread)),
            failures,
            queued,
            queued_memory,
            spare,
            recent,
            calls,
        })
    }

    /// How many calls were in the file at the last flush, or more.
    pub fn written_calls(&self) -> u64 {
        self.calls
    }

    fn is_full(&self) -> bool {
        let (bytes, seconds) = self.recent;
        self.queued_memory > MAX_QUEUED || self.queued as f64 * seconds > MAX_DELAY.as_secs_f64() * bytes
    }

    fn take_in(&mut self, Written { bytes, result, took, calls }: Written) -> Result<()> {
        self.queued -= bytes.len();
        self.queued_memory -= bytes.capacity();
        let kept = (-(bytes.len() as f64) / SPEED_WINDOW).exp();
        self.recent = (self.recent.0 * kept + bytes.len() as f64, self.recent.1 * kept + took.as_secs_f64());
        self.calls = calls;
        self.failures += u32::from(result.is_err());
        let spare_memory: usize = self.spare.iter().map(Vec::capacity).sum();
        if self.queued_memory + spare_memory + bytes.capacity() <= MAX_QUEUED {
            self.spare.push(bytes);
        }
        result
    }

    fn wait_for_one(&mut self) -> Result<()> {
        let written = self.results.recv().map_err(Error::other)?;
        self.take_in(written)
    }
}

/// A write that fails is reported by a later call.
impl FrameSink for WriteBehind {
    fn put(&mut self, frame: RawFrame) -> Result<Vec<u8>> {
        self.queued += frame.bytes.len();
        self.queued_memory += frame.bytes.capacity();
        self.frames.send((frame, self.failures)).map_err(|_| Error::other("the thread that writes has ended"))?;
        while let Ok(written) = self.results.try_recv() {
            self.take_in(written)?;
        }
        while self.is_full() {
            self.wait_for_one()?;
        }
        Ok(self.spare.pop().unwrap_or_default())
    }

    fn flush(&mut self) -> Result<()> {
        while self.queued > 0 {
            self.wait_for_one()?;
        }
        Ok(())
    }
}
