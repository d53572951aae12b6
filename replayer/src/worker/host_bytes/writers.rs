//! Tells which bytes of host memory the GPU's queued work could write. If other bytes change, the CPU wrote them.

use crate::calls::LARGEST_FLAG;
use crate::calls::handed::Handed;
use hiptape_formats::api::{Action, Function, Region, Transfer};
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use hiptape_state::{Allocations, State};
use std::ops::Range;

/// What one piece of work can do to host memory.
pub enum Reach {
    Kernel(Vec<Handed>),
    Touches {
        reads: Range<u64>,
        writes: Range<u64>,
    },
    /// With the targets of its copies and fills. Its kernels have what was kept for them.
    Graph(Vec<Range<u64>>),
    Anything,
}

impl Reach {
    pub fn of(action: Action, function: &Function, state: &State, handed: impl FnOnce() -> Vec<Handed>) -> Self {
        let span = |region: Region| {
            let (span, start) = (region.span(), state.allocations.unalias(region.span().start));
            start..start.saturating_add(span.end - span.start)
        };
        match action {
            // Those arguments came in earlier calls.
            Action::Launches { .. } if function.traits.as_configured => Self::Anything,
            Action::Launches { .. } => Self::Kernel(handed()),
            Action::Copies(transfer) => Self::Touches { reads: span(transfer.src), writes: span(transfer.dst) },
            Action::Fills(region) => Self::Touches { reads: 0..0, writes: span(region) },
            Action::WaitsForValue(region) => Self::Touches { reads: span(region), writes: 0..0 },
            Action::LaunchesGraph { exec }
                if let Some(graph) = state.graphs.get(exec).filter(|_| state.graphs.lost_track_at().is_none()) =>
            {
                let mut targets = Vec::new();
                graph.for_each_running(&mut |node| {
                    targets.extend(node.work.iter().filter_map(|action| match *action {
                        Action::Copies(Transfer { dst, .. }) | Action::Fills(dst) | Action::AddsTo(dst) => {
                            Some(span(dst))
                        }
                        Action::Queues => Some(0..u64::MAX),
                        _ => None,
                    }))
                });
                Self::Graph(targets)
            }
            Action::LaunchesGraph { .. } | Action::Queues => Self::Anything,
            _ => Self::Touches { reads: 0..0, writes: 0..0 },
        }
    }

    /// Whether it copies or fills a few bytes of host memory, which the CPU may poll.
    pub fn may_set_flag(&self, allocations: &Allocations) -> bool {
        let targets = match self {
            Self::Touches { writes, .. } => std::slice::from_ref(writes),
            Self::Graph(targets) => targets,
            Self::Kernel(_) | Self::Anything => &[],
        };
        let mut small = targets.iter().filter(|it| (1..=LARGEST_FLAG).contains(&(it.end - it.start)));
        small.any(|it| allocations.find(it.start).is_some_and(|found| found.kind.is_shared()))
    }
}

/// For one piece of memory that kernels can reach.
pub struct Writers {
    range: Range<u64>,
    /// The call at which kernels could first reach it, until that call's work is seen to be handed it.
    appeared_at: Option<Seq>,
    /// Its address lies in memory.
    has_escaped: bool,
    /// Since it last settled: what work could write, and how many pieces of work could use it at all.
    writable: Ranges,
    users: u32,
    /// What work can write after other work could. It may end up as it began, with other bytes in between.
    overwritten: Ranges,
}

impl Writers {
    pub fn new(range: Range<u64>, seq: Seq) -> Self {
        let (writable, overwritten) = Default::default();
        Self { range, appeared_at: Some(seq), has_escaped: false, writable, users: 0, overwritten }
    }

    /// Whether a kernel can have its address without being handed it.
    fn is_within_any_reach(&self) -> bool {
        self.has_escaped || self.appeared_at.is_some()
    }

    /// False if that is settled already.
    pub fn can_escape_at(&self, seq: Seq) -> bool {
        !self.has_escaped && self.appeared_at.is_none_or(|at| at == seq)
    }

    pub fn escape(&mut self) {
        self.has_escaped = true;
    }

    /// Returns whether the work was handed the memory.
    pub fn queue(&mut self, seq: Seq, reach: &Reach) -> bool {
        let all = self.range.clone();
        let touches = |range: &Range<u64>| range.start < all.end && all.start < range.end;
        let own_part = |range: &Range<u64>| range.start.max(all.start)..range.end.min(all.end);
        let (is_handed, writes) = match reach {
            Reach::Kernel(pointers) => {
                let mut own = pointers.iter().filter(|handed| all.contains(&handed.pointer)).peekable();
                let is_handed = own.peek().is_some();
                self.appeared_at.take_if(|at| is_handed && *at == seq);
                let can_write = self.is_within_any_reach() || own.any(|handed| !handed.is_read_only);
                (is_handed, if can_write { all.clone() } else { 0..0 })
            }
            Reach::Touches { reads, writes } => {
                self.appeared_at.take_if(|at| touches(reads) && *at == seq);
                (touches(reads), if touches(writes) { own_part(writes) } else { 0..0 })
            }
            Reach::Graph(targets) if !self.is_within_any_reach() && !targets.iter().any(touches) => (false, 0..0),
            // It is several pieces of work.
            Reach::Graph(_) | Reach::Anything => {
                self.writable.insert(all.clone());
                (true, all.clone())
            }
        };
        self.users = self.users.saturating_add((is_handed || !writes.is_empty()).into());
        self.overwritten.extend(self.writable.within(writes.clone()));
        self.writable.insert(writes);
        is_handed
    }

    /// With `is_gated`, a running host function may be holding back work that is queued already.
    pub fn settle(&mut self, is_gated: bool) {
        if !is_gated {
            (self.writable, self.users, self.overwritten) = Default::default();
        }
    }

    pub fn is_any(&self) -> bool {
        !self.writable.is_empty()
    }

    pub fn is_overwritten(&self, address: u64) -> bool {
        self.overwritten.find(address).is_some()
    }

    pub fn unwritable(&self, bytes: Range<u64>) -> Vec<Range<u64>> {
        self.writable.outside(bytes)
    }

    /// Whether only the CPU can have written these bytes. With `is_awaited`, the GPU makes no progress without them:
    /// so the only work that uses this memory waits for them, and is not what wrote them.
    pub fn rule_out(&self, bytes: Range<u64>, is_awaited: bool) -> bool {
        self.writable.within(bytes).next().is_none() || is_awaited && self.users == 1
    }
}
