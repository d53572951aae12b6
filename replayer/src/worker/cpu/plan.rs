//! What a replay on the CPU must know before its first call, from one pass over the trace.

use super::pace::Load;
use crate::calls::schedule::{Follower, Schedule, Scope, Turn};
use crate::protocol::failure::Failure;
use crate::worker::failure_finder::FailureFinder;
use crate::worker::feeds::Feeds;
use crate::worker::memory::plan::MemoryPlan;
use anyhow::Result;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::Trace;

pub struct Plan {
    pub memory: MemoryPlan,
    pub failure: Failure,
    pub feeds: Feeds,
    pub load: Load,
}

impl Plan {
    /// The replay ends at `end_ns`, if that is given.
    pub fn new(trace: &'static Trace, process: ProcessId, end_ns: Option<u64>) -> Result<Self> {
        let (mut memory, mut feeds, mut load) = (MemoryPlan::default(), Feeds::new(&trace.facts), Load::default());
        let (mut finder, mut follower) = (FailureFinder::default(), Follower::default());
        let mut schedule = Schedule::new(trace, process, Scope::default())?.reading_ahead();
        while let Some(Turn { entry, is_start, time }) = schedule.take()? {
            if is_start {
                let steps = follower.steps(&entry);
                finder.observe(trace, &follower, &entry, &steps);
                memory.observe(&follower, &entry, &steps);
                feeds.observe(trace, &follower, &entry, &steps);
                if end_ns.is_none_or(|end| time < end) {
                    load.observe(&follower, &entry, &steps);
                }
                follower.apply(&entry, &steps);
            }
            if !is_start || entry.within.is_some() {
                feeds.observe_blocks(entry.call().seq, entry.call().outputs());
            }
        }
        Ok(Self { memory, failure: finder.finish(trace, process), feeds, load })
    }
}
