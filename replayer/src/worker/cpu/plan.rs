//! What a replay on the CPU must know before its first call, from one pass over the trace.

use super::pace::Load;
use crate::calls::schedule::{Schedule, Scope};
use crate::protocol::failure::Failure;
use crate::worker::feeds::Feeds;
use crate::worker::first_pass::FirstPass;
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
        let (mut pass, mut load) = (FirstPass::new(trace), Load::default());
        let mut schedule = Schedule::new(trace, process, Scope::default())?.reading_ahead();
        while let Some(turn) = schedule.take()? {
            pass.take(trace, &turn, |follower, entry, steps| {
                if end_ns.is_none_or(|end| turn.time < end) {
                    load.observe(follower, entry, steps);
                }
            });
        }
        Ok(Self { memory: pass.memory, failure: pass.finder.finish(trace, process), feeds: pass.feeds, load })
    }
}
