//! Hands a large write to another thread. The kernel takes as long over a buffer's contents as the collector does, and
//! the program waits for both.

use std::fs::File;
use std::io::{Result, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

/// A smaller one is not worth waking a thread, and a larger one not worth keeping a buffer for.
const WORTHWHILE: Range<usize> = 256 << 10..4 << 20;

pub struct WriteBehind {
    file: Arc<File>,
    /// Started by the first write that needs it.
    thread: Option<Thread>,
    buffer: Vec<u8>,
    pending: u64,
}

struct Thread {
    writes: Sender<Vec<u8>>,
    results: Receiver<(Vec<u8>, Result<()>)>,
}

impl WriteBehind {
    pub fn new(file: Arc<File>) -> Self {
        Self { file, thread: None, buffer: Vec::new(), pending: 0 }
    }

    /// The size of the write that has not been finished, or 0.
    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// None may be pending.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if !WORTHWHILE.contains(&bytes.len()) {
            return (&*self.file).write_all(bytes);
        }
        let thread = match &mut self.thread {
            Some(thread) => thread,
            none => none.insert(Thread::start(self.file.clone())?),
        };
        bytes.clone_into(&mut self.buffer);
        self.pending = bytes.len() as u64;
        thread.writes.send(std::mem::take(&mut self.buffer)).map_err(std::io::Error::other)
    }

    pub fn finish(&mut self) -> Result<()> {
        let Some(thread) = self.thread.as_ref().filter(|_| std::mem::take(&mut self.pending) > 0) else {
            return Ok(());
        };
        let result;
        (self.buffer, result) = thread.results.recv().map_err(std::io::Error::other)?;
        result
    }
}

impl Thread {
    fn start(file: Arc<File>) -> Result<Self> {
        let ((writes, queue), (report, results)) = (channel::<Vec<u8>>(), channel());
        std::thread::Builder::new().spawn(move || {
            for bytes in queue {
                let result = (&*file).write_all(&bytes);
                _ = report.send((bytes, result));
            }
        })?;
        Ok(Self { writes, results })
    }
}
