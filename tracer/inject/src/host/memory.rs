//! What is known of the program's host memory, and of the work that may touch it.

use super::nodes::KernelNodes;
use super::outstanding::{Outstanding, Write};
use super::polls::Polls;
use super::samples::Samples;
use super::sources::Sources;
use super::watch::Watch;
use crate::live::Live;
use crate::outbox::{Outbox, Payload};
use hiptape_state::Stream;
use hiptape_state::order::{Order, Placed, Tick};

#[derive(Default)]
pub struct HostMemory {
    pub(super) order: Order,
    pub(super) outstanding: Outstanding,
    pub(super) watch: Watch,
    pub(super) polls: Polls,
    pub(super) samples: Samples,
    pub(super) sources: Sources,
    pub(super) nodes: KernelNodes,
    /// Counts the entries and exits of calls.
    pub(super) tick: Tick,
    /// When each call that has not returned was entered, and whether it only waits.
    pub(super) open_calls: Vec<(Tick, bool)>,
    /// Likewise the launches that took the shortcut, while samples are taken.
    pub(super) open_launches: Vec<Placed>,
    /// The streams on which another launch would put nothing in a new order.
    pub(super) placed_streams: Vec<Stream>,
    pub(super) has_unsure_graph: bool,
    pub(super) has_unsure_upload: bool,
}

macro_rules! scene {
    ($host:ident, $state:ident, $live:ident, $outbox:ident) => {
        &mut Scene {
            allocations: &$state.allocations,
            outstanding: &mut $host.outstanding,
            live: $live,
            outbox: $outbox,
        }
    };
}
pub(super) use scene;

impl HostMemory {
    /// With `is_unsure`, the bytes may not be as the GPU left them.
    pub(super) fn read_back(&mut self, mut arrived: Vec<Write>, is_unsure: bool, live: &Live, outbox: &mut Outbox) {
        // Where two wrote the same bytes, the program sees only the later one's.
        arrived.sort_by_key(|write| write.origin.point.entered);
        let mut seen = hiptape_formats::ranges::Ranges::default();
        let mut visible = Vec::new();
        for write in arrived.iter().rev() {
            let parts = seen.outside(write.range.clone()).into_iter().flat_map(|part| self.outstanding.at_rest(part));
            visible.extend(parts.rev().map(|part| (part, write)));
            seen.insert(write.range.clone());
        }
        for (range, write) in visible.into_iter().rev() {
            self.outstanding.sources().for_each(|source| _ = source.shadow.refresh(&range, live));
            if let Some(bytes) = live.range(&range).filter(|_| write.from_gpu) {
                let is_unsure = is_unsure || self.polls.may_know(&write.origin.point);
                outbox.buffer(range.start, bytes, if is_unsure { Payload::Changed } else { Payload::ReadBack });
            }
        }
    }

    /// Whether the GPU may have written something that no call has seen yet.
    pub fn has_unseen_results(&self, live: &Live) -> bool {
        self.outstanding.writes().any(|write| write.from_gpu) || self.watch.has_unseen_results(live)
    }

    pub fn watches_any(&self) -> bool {
        !self.watch.is_empty()
    }

    /// The process is ending.
    pub fn audit(&mut self, live: &Live, outbox: &mut Outbox) {
        self.watch.audit(0..u64::MAX, live, outbox);
    }

    pub fn has_outstanding_work(&self) -> bool {
        !self.outstanding.is_empty()
    }
}
