//! A program can learn of a result without a call, by polling memory or by sleeping. If it then just exits, no call
//! is left to hold those bytes.

use crate::process::shared;
use crate::session;
use crate::thread::{shielded, with_thread};

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = report_unseen_results;

extern "C" fn report_unseen_results() {
    if session::joined().is_none() || shielded(|| shared().host.has_outstanding_work()) != Some(true) {
        return;
    }
    with_thread(|thread| {
        if shared().host.has_unseen_results(&thread.live()) {
            let reason = "the program exited without waiting for GPU work that writes to its memory, so what it read there \
                          is unknown";
            thread.outbox.gap(reason.into());
        }
    });
}
