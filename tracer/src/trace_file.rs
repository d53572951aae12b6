//! The file that a recording goes to, and how much room it has.

use crate::write_behind::WriteBehind;
use bytesize::ByteSize;
use std::fs::File;
use std::io::{Error, ErrorKind, Result, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;

/// Unless told otherwise, a recording leaves half of what was free when it began, up to this much.
const MAX_DEFAULT_RESERVE: u64 = 64 << 30;
/// Kept back, to say why the trace stops.
const LAST_WORDS: u64 = 1024;

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub max_size: Option<u64>,
    /// What must stay free on the disk.
    pub reserve: Option<u64>,
}

/// Takes each write whole or not at all, so that it always ends with a whole frame. A write that fails may be reported
/// by the next one, or by a flush.
pub struct TraceFile {
    file: Arc<File>,
    behind: WriteBehind,
    /// With what is still being written.
    size: u64,
    max_size: u64,
    reserve: u64,
    kept_back: u64,
}

/// How many more bytes may be written, and the error for more.
pub struct Room(pub u64, pub Error);

impl TraceFile {
    /// Empties the file.
    pub fn new(file: File, limits: Limits) -> Self {
        // A pipe or a device has no length to cut.
        _ = file.set_len(0);
        let reserve = limits.reserve.or_else(|| Some(MAX_DEFAULT_RESERVE.min(free_space(&file)? / 2))).unwrap_or(0);
        let file = Arc::new(file);
        Self {
            behind: WriteBehind::new(file.clone()),
            file,
            size: 0,
            max_size: limits.max_size.unwrap_or(u64::MAX),
            reserve,
            kept_back: LAST_WORDS,
        }
    }

    /// This asks the disk, which others fill too.
    pub fn room(&self) -> Room {
        let own = self.max_size.saturating_sub(self.size + self.kept_back);
        match free_space(&self.file)
            .map(|free| free.saturating_sub(self.reserve.saturating_add(self.kept_back + self.behind.pending())))
        {
            Some(spare) if spare < own => {
                Room(spare, limit(format!("{} of its disk are kept free (--reserve)", ByteSize(self.reserve))))
            }
            _ => Room(own, self.too_large()),
        }
    }

    pub fn make_room_for_last_words(&mut self) {
        self.kept_back = 0;
    }

    /// Takes back the last `len` bytes.
    fn undo(&mut self, len: u64, error: Error) -> Error {
        self.size -= len;
        // Where a part of them has to stay, nothing may follow.
        if self.file.set_len(self.size).and_then(|()| (&*self.file).seek(SeekFrom::Start(self.size))).is_err() {
            self.max_size = 0;
        }
        Error::other(format!("it could not be written: {error}"))
    }

    fn too_large(&self) -> Error {
        limit(format!("it may not grow past {} bytes (--max-size)", self.max_size))
    }
}

fn limit(reason: String) -> Error {
    Error::new(ErrorKind::QuotaExceeded, reason)
}

impl Write for TraceFile {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.flush()?;
        let len = bytes.len() as u64;
        if self.size + len + self.kept_back > self.max_size {
            return Err(self.too_large());
        }
        self.size += len;
        self.behind.write(bytes).map_err(|error| self.undo(len, error))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        let pending = self.behind.pending();
        self.behind.finish().map_err(|error| self.undo(pending, error))
    }
}

/// `None` for a pipe or a device, and for a file system that gives no sizes.
fn free_space(file: &File) -> Option<u64> {
    // SAFETY: the struct is plain numbers.
    let mut disk: libc::statvfs = unsafe { std::mem::zeroed() };
    // SAFETY: the descriptor is open, and `disk` takes the answer.
    let is_known = file.metadata().ok()?.is_file() && unsafe { libc::fstatvfs(file.as_raw_fd(), &mut disk) } == 0;
    (is_known && disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}
