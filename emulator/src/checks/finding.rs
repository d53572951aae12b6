//! What the checks find.

use super::regions::Region;
use crate::kernel::Place;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Mistake {
    /// `pointer` is the region that its pointer came from, if that is known. `wrapped` is one that it would have lain in,
    /// at this address, if a 32-bit number had not overflowed.
    OutOfBounds {
        pointer: Option<Arc<Region>>,
        wrapped: Option<(Arc<Region>, u64)>,
    },
    /// The launch has so many bytes of shared memory.
    OutsideShared(u32),
    OutsideScratch,
    /// Of this region, though another may have its bytes now.
    UseAfterFree(Arc<Region>),
    UnwrittenRead(Effect),
    /// With the access that came first here.
    Race {
        other: Place,
        other_writes: bool,
    },
    /// Another wave waits at this one.
    Barrier(Place),
}

/// What has come of bytes that nothing wrote.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Results were stored, and no more is known.
    Stored,
    /// The program read such results back at this time.
    ReadBack(u64),
    /// They decided where a thread stored.
    Address,
    /// They decided whether a loop ends, a barrier is reached, or the kernel traps.
    Control,
}

/// The first of all that one instruction did wrong in one way, in one launch.
#[derive(Clone, Debug)]
pub struct Finding {
    pub mistake: Mistake,
    /// As its [`Occasion`](super::Occasion) had it.
    pub launch: u64,
    pub place: Place,
    /// What it accessed: an offset in shared memory, or an address and what lies there.
    pub address: u64,
    pub bytes: u32,
    pub is_shared: bool,
    pub is_write: bool,
    pub region: Option<Arc<Region>>,
    /// In threads.
    pub count: u64,
}
