//! Tells the user when comparing host memory takes most of the program's time.

use crate::outbox::Outbox;
use hiptape_channel::{Notice, now};

/// A program that is held up for less than this in all is left in peace.
const NOTICEABLE_NS: u64 = 500_000_000;

#[derive(Default)]
pub struct Burden {
    /// When memory was first compared.
    since_ns: Option<u64>,
    spent_ns: u64,
    has_warned: bool,
}

impl Burden {
    /// A comparison that began at `began_ns` has just ended. `watched` is the size of all watched memory.
    pub fn add(&mut self, began_ns: u64, watched: u64, outbox: &mut Outbox) {
        let now = now();
        self.spent_ns += now - began_ns;
        let elapsed = now - *self.since_ns.get_or_insert(began_ns);
        if self.spent_ns > NOTICEABLE_NS.max(elapsed / 2) && !std::mem::replace(&mut self.has_warned, true) {
            let mebibytes = watched.div_ceil(1 << 20);
            outbox.sender.notice(&Notice::Warning(format!(
                "comparing the {mebibytes} MiB of pinned or managed memory that kernels can reach takes over half of the \
                 program's time; record with --light to leave it out (such a trace does not replay), or hand kernels \
                 smaller allocations, or wait for them less often"
            )));
        }
    }
}
