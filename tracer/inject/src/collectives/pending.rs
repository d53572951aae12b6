//! What a thread keeps between its calls of RCCL's.

use crate::outbox::Payload;
use hiptape_formats::api::{Collective, Membership};
use hiptape_state::{Group, Stream};
use std::ops::Range;

/// One thread's part.
#[derive(Default)]
pub struct Collectives {
    pub(super) group: Group<(u64, Collective)>,
    /// Launched on a communicator that does not block, and perhaps not in their streams yet.
    pub(super) unconfirmed: Vec<(u64, Transfer)>,
    /// The communicators that its open call or group is making.
    pub(super) births: Vec<Birth>,
    /// It is in a call that allocates or frees the program's memory.
    pub is_lending: bool,
}

/// A communicator that RCCL is making, and the place where it will put the handle.
pub struct Birth {
    pub(super) place: u64,
    pub member: Membership,
}

/// All that one collective sends, or all that it receives.
#[derive(Clone)]
pub struct Transfer {
    pub(super) id: u64,
    pub(super) payload: Payload,
    /// Each with whether the CPU can read it where it is. HIP would wait for the stream to copy such memory.
    pub(super) ranges: Vec<(Range<u64>, bool)>,
    pub(super) device: u32,
    pub(super) handle: u64,
    pub(super) stream: Stream,
    pub(super) is_captured: bool,
}
