//! Tells the collector that a recorded process exits or starts another program, and so was not ended by a signal.

use hiptape_channel::{Exit, Session};
use std::ffi::c_int;
use std::sync::OnceLock;

static SESSION: OnceLock<&Session> = OnceLock::new();

pub fn report_ending_to(session: &'static Session) {
    _ = SESSION.set(session);
}

pub(super) fn note(exit: Exit) {
    SESSION.get().into_iter().for_each(|session| session.exits().note(exit));
}

/// Stands for `_exit`, in which every way of exiting ends.
pub(super) extern "C" fn exit(status: c_int) -> ! {
    note(Exit::Status(status as u8));
    loop {
        // SAFETY: it takes a number.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}
