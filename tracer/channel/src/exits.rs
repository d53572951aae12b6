//! Where each process leaves word that it ends by its own will. Only its parent could ask the kernel.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

/// An entry is read within a second of its process's end, long before so many more pids are given out.
const ENTRIES: usize = 4096;
const REPLACED: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub enum Exit {
    Status(u8),
    /// By another program.
    Replaced,
}

/// Each entry has a pid in its upper half.
#[repr(C)]
pub struct Exits([AtomicU64; ENTRIES]);

impl Exits {
    /// Safe in a signal handler, and after `vfork`.
    pub fn note(&self, exit: Exit) {
        let (pid, code) = (std::process::id(), if let Exit::Status(status) = exit { status.into() } else { REPLACED });
        self.0[pid as usize % ENTRIES].store(u64::from(pid) << 32 | u64::from(code), Release);
    }

    pub fn of(&self, pid: u32) -> Option<Exit> {
        let entry = self.0[pid as usize % ENTRIES].load(Acquire);
        (entry >> 32 == u64::from(pid)).then(|| u8::try_from(entry as u32).map_or(Exit::Replaced, Exit::Status))
    }
}
