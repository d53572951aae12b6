//! What a replay must know before its first call, from one pass over the trace.

use crate::failure::{Failure, FailureFinder};
use crate::memory::MemoryPlan;
use crate::schedule::walk;
use anyhow::Result;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{CodeId, ProcessId, Seq, ThreadId};
use hiptape_formats::trace::{Content, Trace};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Plan {
    pub memory: MemoryPlan,
    pub failure: Failure,
    pub last_calls: FxHashMap<ThreadId, Seq>,
    pub devices: BTreeSet<u32>,
    /// The code that was used with success on each device.
    pub code: BTreeSet<(CodeId, u32)>,
    /// The replay will need to know when queued work has finished.
    pub needs_fences: bool,
}

impl Plan {
    pub fn new(trace: &Trace, process: ProcessId) -> Result<Self> {
        let (mut plan, mut finder) = (Self::default(), FailureFinder::default());
        walk(trace, process, |follower, entry, steps| {
            let (call, streams) = (entry.call(), &follower.state.streams);
            finder.observe(trace, follower, entry, steps);
            plan.memory.observe(follower, entry, steps);
            if !entry.is_host_function() {
                plan.last_calls.insert(call.thread, call.seq);
            }
            let device =
                steps.first().map_or(streams.current_device(call.thread), |step| streams.device_of(step.stream));
            let succeeded = entry.status() == Some(0);
            plan.devices.extend(steps.iter().filter(|_| succeeded).map(|step| match step.action {
                Action::SetsDevice { device } => device as u32,
                _ => device,
            }));
            for block in call.inputs.iter().chain(call.outputs().iter()) {
                match block.content {
                    Content::Symbol(id) if succeeded => {
                        plan.code.extend(trace.facts.symbols.get(&id).map(|symbol| (symbol.code, device)))
                    }
                    Content::Code(id) if succeeded => _ = plan.code.insert((id, device)),
                    Content::Changed(_) => plan.needs_fences = true,
                    _ => {}
                }
            }
            true
        })?;
        plan.failure = finder.finish(trace);
        Ok(plan)
    }
}
