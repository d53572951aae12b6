//! Lets one process sleep until another rings.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

/// Lives in shared memory. A ring that nobody is waiting for ends the next wait at once.
#[repr(transparent)]
pub struct Bell(AtomicU32);

impl Bell {
    pub fn wait(&self, limit: Duration) {
        let timeout = libc::timespec { tv_sec: limit.as_secs() as i64, tv_nsec: limit.subsec_nanos().into() };
        // SAFETY: the futex word and the timeout are valid for the call.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAIT, 0, &timeout) };
        self.0.swap(0, Acquire);
    }

    pub fn ring(&self) {
        if self.0.swap(1, Release) == 0 {
            // SAFETY: the futex word is valid for the call.
            unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), libc::FUTEX_WAKE, 1) };
        }
    }
}
