//! Notes when the process begins to exit, and what it leaves unseen.

use crate::checkpoint::schedule::finish_before_exit;
use crate::dynamic::LinkMap;
use crate::host::HostMemory;
use crate::patch::Patcher;
use crate::process::shared;
use crate::session;
use crate::thread::{shielded, tid, with_thread};
use crate::window::{self, Phase};
use hiptape_formats::trace::Circumstance;
use std::ffi::c_int;
use std::sync::OnceLock;

type Exit = extern "C-unwind" fn(c_int) -> !;

static ORIGINAL: OnceLock<Exit> = OnceLock::new();

/// A handler from `atexit` would run after all that are registered later, and HIP's own are among those.
pub fn hook_exit() -> Option<()> {
    let exit = LinkMap::of_libc().flat_map(|libc| libc.dynamic().definitions(b"exit")).next()?.code;
    let mut patcher = Patcher::new(exit.start, 1).ok()?;
    // SAFETY: the trampoline has the signature of `exit`, and is called only once it is there.
    ORIGINAL.set(unsafe { std::mem::transmute::<u64, Exit>(patcher.next_trampoline()) }).ok()?;
    patcher.add(&exit, on_exit as Exit as usize as u64, 0).and_then(|()| patcher.commit()).ok().map(drop)
}

extern "C-unwind" fn on_exit(status: c_int) -> ! {
    if session::begin_exiting() {
        finish_before_exit();
        with_thread(|thread| {
            // The collector turns the ticks into the trace's time.
            let time_ns = thread.outbox.clock.ticks();
            thread.outbox.circumstance(Circumstance::Exiting { tid: tid(), time_ns })
        });
    }
    ORIGINAL.wait()(status)
}

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = report_unseen_results;

/// A program can learn of a result without a call, by polling memory or by sleeping. If it then just exits, no call
/// is left to hold those bytes.
extern "C" fn report_unseen_results() {
    let is_due = |host: &HostMemory| host.has_outstanding_work() || host.watches_any();
    let is_outside = window::steered().is_some_and(|steered| steered.phase() != Phase::Inside);
    if session::joined().is_none() || is_outside || shielded(|| is_due(&shared().host)) != Some(true) {
        return;
    }
    with_thread(|thread| {
        let (live, host) = (thread.live(), &mut shared().host);
        host.audit(&live, &mut thread.outbox);
        if host.has_outstanding_work() && host.has_unseen_results(&live) {
            let reason = "the program exited without waiting for GPU work that writes to its memory, so what it read there \
                          is unknown";
            thread.outbox.gap(reason.into());
        }
    });
}
