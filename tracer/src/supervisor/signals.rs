//! What nix lacks. It has no real-time signals, which are passed on like any other, so those are plain numbers here.

use libc::{c_int, siginfo_t};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, raise, signal};
use nix::sys::time::TimeSpec;
use std::ptr::null;
use std::time::Duration;

/// The set of one signal.
pub fn only(signal: c_int) -> SigSet {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised.
    unsafe {
        libc::sigaddset(&mut set, signal);
        SigSet::from_sigset_t_unchecked(set)
    }
}

/// Waits for one of the signals, which must be blocked.
pub fn take(signals: SigSet, limit: Option<Duration>) -> Option<siginfo_t> {
    let limit = limit.map(TimeSpec::from_duration);
    // SAFETY: the details are plain numbers, and each pointer is valid or null.
    unsafe {
        let mut details = std::mem::zeroed();
        let limit = limit.as_ref().map_or(null(), |limit| limit.as_ref());
        (libc::sigtimedwait(signals.as_ref(), &mut details, limit) > 0).then_some(details)
    }
}

pub fn is_pending(signal: Signal) -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised.
    unsafe { libc::sigpending(&mut pending) == 0 && SigSet::from_sigset_t_unchecked(pending).contains(signal) }
}

/// Otherwise it has its default effect. Returns whether it was ignored before.
pub fn set_ignored(which: Signal, is_ignored: bool) -> bool {
    // SAFETY: no handler is installed.
    let earlier = unsafe { signal(which, if is_ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) };
    matches!(earlier, Ok(SigHandler::SigIgn))
}

/// Lets a blocked signal stop or end this process.
pub fn suffer(signal: Signal) -> nix::Result<()> {
    set_ignored(signal, false);
    raise(signal)?;
    SigSet::from(signal).thread_swap_mask(SigmaskHow::SIG_UNBLOCK)?.thread_set_mask()
}

/// A negative `pid` is a group.
pub fn send(pid: i32, signal: c_int) {
    // SAFETY: the call touches no memory.
    unsafe { libc::kill(pid, signal) };
}
