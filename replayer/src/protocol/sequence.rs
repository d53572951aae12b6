//! One order for a trace's work, in which each piece runs by itself, and what comes of a replay in that order.

use hiptape_formats::ids::Seq;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A worker tells of no more results than this.
pub const MAX_OTHER_RESULTS: usize = 1 << 14;
/// A worker gives the pageable memory of a copy of this size back once it has run, so such a copy cannot be held back.
pub const DISCARD_SIZE: u64 = 16 << 20;

/// A launch, a copy or a fill: a call's own, or one node of the graph that it launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkId {
    pub seq: Seq,
    pub described_by: Seq,
}

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stage {
    /// What the CPU wrote before it is in place.
    Entry,
    /// Its own work has finished, or has been held back.
    Work,
    Exit,
}

pub type Spot = (Seq, Stage);

/// Work runs in its own call and is waited for there, unless it is named here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sequence {
    /// Work that is held back, with where it runs, in the order in which it does. If one node of a graph is, all are.
    pub held: Vec<(WorkId, Spot)>,
    /// The calls whose work may need later calls in order to end, so that nothing waits for it. They are sorted.
    pub loose: Vec<Range<Seq>>,
}

/// A block of results that is not the recorded one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct OtherResult {
    pub seq: Seq,
    pub address: u64,
    /// Of how it differs.
    pub digest: u64,
    /// Only the last digits of floats do.
    pub is_rounding: bool,
}
