//! Sets of signals, and what this thread does with them.

use libc::{c_int, siginfo_t, sigset_t};
use std::ptr::null;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Signals(sigset_t);

impl Signals {
    pub fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: zeros are the empty set.
        let mut set = unsafe { std::mem::zeroed() };
        // SAFETY: the set is initialised.
        signals.into_iter().for_each(|signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
        Self(set)
    }

    /// `how` is as for `sigprocmask`. Returns the earlier mask.
    pub fn mask(&self, how: c_int) -> Self {
        let mut earlier = Self::of([]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut earlier.0) };
        earlier
    }

    /// Waits for one of them, which must be blocked.
    pub fn take(&self, limit: Option<Duration>) -> Option<siginfo_t> {
        let limit =
            limit.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
        // SAFETY: the details are plain numbers, and each pointer is valid or null.
        unsafe {
            let mut details = std::mem::zeroed();
            let limit = limit.as_ref().map_or(null(), std::ptr::from_ref);
            (libc::sigtimedwait(&self.0, &mut details, limit) > 0).then_some(details)
        }
    }
}

pub fn is_pending(signal: c_int) -> bool {
    let mut pending = Signals::of([]);
    // SAFETY: the set is initialised.
    unsafe { libc::sigpending(&mut pending.0) == 0 && libc::sigismember(&pending.0, signal) == 1 }
}

/// Returns the earlier one.
pub fn set_disposition(signal: c_int, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: only SIG_IGN and SIG_DFL are ever passed, so no handler is installed.
    unsafe { libc::signal(signal, disposition) }
}

/// Lets a blocked signal stop or end this process.
pub fn suffer(signal: c_int) {
    set_disposition(signal, libc::SIG_DFL);
    // SAFETY: the signal has no handler.
    unsafe { libc::raise(signal) };
    Signals::of([signal]).mask(libc::SIG_UNBLOCK).mask(libc::SIG_SETMASK);
}

/// A negative `pid` is a group.
pub fn send(pid: i32, signal: c_int) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(pid, signal) };
}
