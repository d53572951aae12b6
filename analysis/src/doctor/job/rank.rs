//! What is kept of one rank once its trace has been read: a few hundred bytes, however long it ran.

use crate::doctor::fate::Fate;
use crate::doctor::site::Site;
use crate::follow::{Channel, Numbered};
use hiptape_formats::api::Membership;
use hiptape_formats::ids::ProcessId;
use hiptape_state::Stream;

/// An index into a job's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RankId(pub usize);

/// One GPU of one process.
#[derive(Clone, Default)]
pub struct Rank {
    pub file: usize,
    /// `None` for a trace in which nothing used a GPU.
    pub process: Option<ProcessId>,
    pub pid: u32,
    pub seats: Vec<Seat>,
    /// What it had launched that is not known to have finished, in order.
    pub pending: Vec<Queued>,
    pub fate: Fate,
    /// From its last collective's launch or end, until it gave up or its trace ends. By its own clock.
    pub idle_ns: u64,
    /// It aborted a communicator, or RCCL told it of an error.
    pub has_given_up: bool,
    /// At its end, one of its threads was waiting for the GPU or for RCCL.
    pub is_blocked: bool,
    pub last_collective: Option<Site>,
    /// The last that the program made, and whether it returned.
    pub last_call: Option<(Site, bool)>,
    /// A collective in a group that it never ended.
    pub unlaunched: Option<Site>,
}

/// Its place in one communicator.
#[derive(Clone, Copy)]
pub struct Seat {
    pub member: Membership,
    pub joined_by: Site,
    /// Every rank is known to have joined.
    pub is_settled: bool,
    pub left_by: Option<Site>,
}

#[derive(Clone)]
pub struct Queued {
    pub channel: Channel,
    /// In its channel, from 0.
    pub index: u64,
    pub site: Site,
    /// `None` for a split, which no stream runs.
    pub run: Option<(Stream, Numbered)>,
    /// The same for all of one group.
    pub batch: u64,
}
