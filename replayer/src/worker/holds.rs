//! Follows a [`Sequence`]: which work is held back, and where it runs.

use crate::protocol::failure::Failure;
use crate::protocol::job::Job;
use crate::protocol::sequence::{Sequence, Spot, WorkId};
use hiptape_formats::ids::Seq;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::time::Duration;

pub struct Holds {
    calls: FxHashSet<Seq>,
    due: FxHashMap<Spot, Vec<WorkId>>,
    loose: Vec<Range<Seq>>,
    /// Work that takes longer is taken to wait for other work.
    pub patience: Duration,
}

impl Holds {
    /// `None` unless the job has a sequence.
    pub fn of(job: &Job, failure: &Failure) -> Option<Self> {
        let (Sequence { held, loose }, mut due) = (job.manner.sequence.as_ref()?, FxHashMap::<_, Vec<_>>::default());
        held.iter().for_each(|&(work, spot)| due.entry(spot).or_default().push(work));
        let recorded = Duration::from_nanos(failure.longest_work_ns).saturating_mul(3);
        let (calls, patience) =
            (held.iter().map(|(work, _)| work.seq).collect(), recorded.saturating_add(job.options.hang_timeout / 4));
        Some(Self { calls, due, loose: loose.clone(), patience })
    }

    pub fn holds(&self, seq: Seq) -> bool {
        self.calls.contains(&seq)
    }

    /// Whether a call's work runs in that call, by itself.
    pub fn waits_for(&self, seq: Seq) -> bool {
        let around = self.loose.get(self.loose.partition_point(|calls| calls.end <= seq));
        !self.holds(seq) && !around.is_some_and(|calls| calls.contains(&seq))
    }

    pub fn take_due(&mut self, spot: Spot) -> Vec<WorkId> {
        self.due.remove(&spot).unwrap_or_default()
    }
}
