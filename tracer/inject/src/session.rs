//! This process's membership of the recording.

use crate::exec::{report_ending_to, session_path};
use crate::window;
use hiptape_channel::Session;
use hiptape_formats::api::Model;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static SESSION: OnceLock<Option<Session>> = OnceLock::new();
static KEY: AtomicU32 = AtomicU32::new(0);
/// The pid that has called HIP, and the one that has begun to exit since. A child inherits its parent's, even by `vfork`.
static USES_HIP: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicU32 = AtomicU32::new(0);

/// A process that never loads a library of ours does not join. `prepare` runs once, if it does.
pub fn join(prepare: fn()) -> Option<&'static Session> {
    let open = || {
        let session = Session::open(session_path()?).ok()?;
        Model::link_on_demand();
        take_new_key(&session);
        // A panic is reported in the trace, and not on the program's stderr.
        std::panic::set_hook(Box::new(|_| {}));
        prepare();
        Some(session)
    };
    SESSION
        .get_or_init(open)
        .as_ref()
        .inspect(|session| report_ending_to(session))
        .inspect(|session| window::join(session))
}

pub fn joined() -> Option<&'static Session> {
    SESSION.get()?.as_ref()
}

/// Tells this program image from every other in the recording. Never 0.
#[inline]
pub fn key() -> u32 {
    KEY.load(Relaxed)
}

pub fn note_use_of_hip() {
    USES_HIP.store(std::process::id(), Relaxed);
}

/// Returns whether that is news of a process that has called HIP.
pub fn begin_exiting() -> bool {
    let pid = std::process::id();
    USES_HIP.load(Relaxed) == pid && EXITING.swap(pid, Relaxed) != pid
}

pub fn is_exiting() -> bool {
    EXITING.load(Relaxed) == std::process::id()
}

pub fn take_new_key(session: &Session) {
    KEY.store(session.new_id() + 1, Relaxed);
}
