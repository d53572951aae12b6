//! The file that a recording goes to, and how much room it has.

use bytesize::ByteSize;
use std::fs::File;
use std::io::{Error, ErrorKind, Result, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Unless told otherwise, a recording leaves half of what was free when it began, up to this much.
const MAX_DEFAULT_RESERVE: u64 = 64 << 30;
/// Kept back, to say why the trace stops.
const LAST_WORDS: u64 = 1024;

#[derive(Clone, Default)]
pub struct Limits {
    pub max_size: Option<u64>,
    /// What must stay free on the disk.
    pub reserve: Option<u64>,
    /// Only so much of the run's end is wanted.
    pub keep: Option<Duration>,
    /// Processes may start outside the part of the run that is recorded.
    pub has_window: bool,
    /// The output's, with no symbolic link. Under `keep`, later files are renamed to it.
    pub path: PathBuf,
}

/// Takes each write whole or not at all, so that it always ends with a whole frame. One thread writes, and another
/// asks its copy for the room that is left.
#[derive(Clone)]
pub struct TraceFile(Arc<OpenTrace>);

struct OpenTrace {
    file: File,
    size: AtomicU64,
    max_size: u64,
    reserve: u64,
    kept_back: AtomicU64,
    /// It ends in a part of a frame, which nothing may follow.
    is_torn: AtomicBool,
}

/// How many more bytes may be written, and the error for more.
pub struct Room(pub u64, pub Error);

impl TraceFile {
    /// Empties the file.
    pub fn new(file: File, limits: &Limits) -> Self {
        // ext4 flushes a file that was cut when it is closed, so an empty one is left alone.
        if file.metadata().is_ok_and(|found| found.len() > 0) {
            _ = file.set_len(0);
        }
        let reserve = limits.reserve.or_else(|| Some(MAX_DEFAULT_RESERVE.min(free_space(&file)? / 2))).unwrap_or(0);
        Self::with(file, limits.max_size.unwrap_or(u64::MAX), reserve)
    }

    fn with(file: File, max_size: u64, reserve: u64) -> Self {
        let kept_back = LAST_WORDS.into();
        Self(Arc::new(OpenTrace { file, size: 0.into(), max_size, reserve, kept_back, is_torn: false.into() }))
    }

    /// An empty file with the same limits.
    pub fn sibling(&self, file: File) -> Self {
        Self::with(file, self.0.max_size, self.0.reserve)
    }

    pub fn file(&self) -> &File {
        &self.0.file
    }

    pub fn size(&self) -> u64 {
        self.0.size.load(Relaxed)
    }

    /// This asks the disk, which others fill too. Its siblings have `taken` some, and been `promised` more.
    pub fn room(&self, (taken, promised): (u64, u64)) -> Room {
        let OpenTrace { file, reserve, kept_back, .. } = &*self.0;
        let own = self.own_room().saturating_sub(taken + promised);
        match free_space(file)
            .map(|free| free.saturating_sub(reserve.saturating_add(kept_back.load(Relaxed) + promised)))
        {
            Some(spare) if spare < own => {
                Room(spare, limit(format!("{} of its disk are kept free (--reserve)", ByteSize(*reserve))))
            }
            _ => Room(own, self.too_large()),
        }
    }

    pub fn make_room_for_last_words(&self) {
        self.0.kept_back.store(0, Relaxed);
    }

    fn own_room(&self) -> u64 {
        self.0.max_size.saturating_sub(self.0.size.load(Relaxed) + self.0.kept_back.load(Relaxed))
    }

    fn too_large(&self) -> Error {
        limit(format!("it may not grow past {} bytes (--max-size)", self.0.max_size))
    }
}

fn limit(reason: String) -> Error {
    Error::new(ErrorKind::QuotaExceeded, reason)
}

impl Write for TraceFile {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let (mut file, size) = (&self.0.file, self.0.size.load(Relaxed));
        if bytes.len() as u64 > self.own_room() || self.0.is_torn.load(Relaxed) {
            return Err(self.too_large());
        }
        if let Err(error) = file.write_all(bytes) {
            let undone = file.set_len(size).and_then(|()| file.seek(SeekFrom::Start(size)));
            self.0.is_torn.store(undone.is_err(), Relaxed);
            return Err(Error::other(format!("it could not be written: {error}")));
        }
        self.0.size.store(size + bytes.len() as u64, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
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
