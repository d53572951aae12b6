//! A program can learn of a result without a call, by polling memory or by sleeping. If it then just exits, no call
//! is left to hold those bytes.

use crate::host::HostMemory;
use crate::process::shared;
use crate::session;
use crate::thread::{shielded, with_thread};

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = report_unseen_results;

extern "C" fn report_unseen_results() {
    let is_due = |host: &HostMemory| host.has_outstanding_work() || host.watches_any();
    if session::joined().is_none() || shielded(|| is_due(&shared().host)) != Some(true) {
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
