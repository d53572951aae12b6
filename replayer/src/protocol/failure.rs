//! How the recorded process failed, if it did, and what counts as the same failure.

use super::fault::Fault;
use hiptape_formats::ids::Seq;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A call that had waited less when its process was killed was merely interrupted.
pub const MIN_HANG_NS: u64 = 250_000_000;

/// Whether a process dies of this signal by its own doing.
pub fn is_crash(signal: i32) -> bool {
    matches!(signal, libc::SIGABRT | libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfinished {
    pub seq: Seq,
    pub name: String,
    pub waited_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedCall {
    pub seq: Seq,
    pub name: String,
    pub status: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failure {
    /// "the program", or one process of several.
    pub who: String,
    /// The command's, as a shell gives it.
    pub status: i32,
    pub fault: Fault,
    /// The first call that reported a GPU fault.
    pub fault_reported_at: Option<Seq>,
    /// The recorded HIP aborts where another would report one.
    pub aborts_on_faults: bool,
    /// The signal by which the command crashed.
    pub crash: Option<i32>,
    /// A signal ended this process, and the command's status does not say which.
    pub has_unknown_signal: bool,
    /// Something else ended the command: a user, a scheduler, a watchdog.
    pub was_stopped: bool,
    pub unfinished: Vec<Unfinished>,
    /// The last of the polls that were all that the process did before it ended.
    pub polling: Option<Unfinished>,
    /// The first work that no wait had shown to be finished by then.
    pub first_suspect: Option<Seq>,
    /// All the kernels among that work are the same one.
    pub suspects_one_kernel: bool,
    /// The last call that failed, if the process then ran no kernel, read nothing back, and gave up.
    pub last_error: Option<FailedCall>,
    /// The longest time that a wait took, and the longest from the end of one wait to the end of the next.
    pub longest_wait_ns: u64,
    pub longest_stretch_ns: u64,
    /// The longest from the call that queued some work to the end of the wait for it.
    pub longest_work_ns: u64,
}

impl Failure {
    /// The runtime aborts on a GPU fault where it is set up to.
    pub fn involves_gpu(&self) -> bool {
        self.fault.status.or(self.fault.page).is_some()
            || self.crash == Some(libc::SIGABRT) && self.first_suspect.is_some()
    }

    /// An abort over a GPU fault may be the signal that ended it.
    pub fn may_have_aborted(&self) -> bool {
        self.has_unknown_signal && self.aborts_on_faults && self.first_suspect.is_some()
    }

    /// Whether a call had waited far longer than any that returned.
    pub fn is_long(&self, call: &Unfinished) -> bool {
        call.waited_ns > 2 * self.longest_wait_ns
    }

    /// The recorded hang, if that call takes too short a time here to have been merely slow. A job that was killed in a
    /// long but healthy wait takes about as long here.
    pub fn hang_despite(&self, took: Duration) -> Option<&Unfinished> {
        self.hang()
            .filter(|call| self.was_stopped && self.is_long(call) && took < Duration::from_nanos(call.waited_ns) / 4)
    }

    pub fn hang(&self) -> Option<&Unfinished> {
        self.unfinished
            .iter()
            .chain(&self.polling)
            .filter(|call| self.crash.is_none() && call.waited_ns >= MIN_HANG_NS)
            .max_by_key(|call| call.waited_ns)
    }
}
