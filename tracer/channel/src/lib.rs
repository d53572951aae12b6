//! How the injected library talks to the collector: a ring for each thread, in memory that they share.
//! What a thread has sent outlives its process, so a crash loses nothing.

mod message;
mod ring;
mod session;

pub use message::{Enter, GraphNode, Leave, Message, Notice, Queued, Ran, Ticket, Work};
pub use ring::{Receiver, Sender};
pub use session::{Options, Session, Slot};

/// The variable that holds the session's path in a recorded process.
pub const SESSION_VARIABLE: &str = "HIPTAPE_SESSION";

/// The clock of every message: CLOCK_MONOTONIC in nanoseconds.
pub fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

pub fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
