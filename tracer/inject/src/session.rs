//! This process's membership of the recording.

use crate::exec::{report_ending_to, session_path};
use hiptape_channel::Session;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static SESSION: OnceLock<Option<Session>> = OnceLock::new();
static KEY: AtomicU32 = AtomicU32::new(0);

/// A process that never loads a library of ours does not join. `prepare` runs once, if it does.
pub fn join(prepare: fn()) -> Option<&'static Session> {
    let open = || {
        let session = Session::open(session_path()?).ok()?;
        take_new_key(&session);
        // A panic is reported in the trace, and not on the program's stderr.
        std::panic::set_hook(Box::new(|_| {}));
        prepare();
        Some(session)
    };
    SESSION.get_or_init(open).as_ref().inspect(|session| report_ending_to(session))
}

pub fn joined() -> Option<&'static Session> {
    SESSION.get()?.as_ref()
}

/// Tells this program image from every other in the recording. Never 0.
#[inline]
pub fn key() -> u32 {
    KEY.load(Relaxed)
}

pub fn take_new_key(session: &Session) {
    KEY.store(session.new_id() + 1, Relaxed);
}
