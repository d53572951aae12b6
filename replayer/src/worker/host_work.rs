//! What a call that has not failed means for host memory and for host functions.

use super::host_bytes::HostBytes;
use super::host_bytes::writers::Reach;
use super::host_runs::HostRuns;
use crate::calls::handed::Signatures;
use crate::calls::schedule::{Entry, Follower};
use hiptape_formats::api::Action;
use hiptape_formats::trace::Trace;
use hiptape_state::Step;

pub struct HostWork<'a> {
    pub trace: &'a Trace,
    pub follower: &'a Follower,
    pub signatures: &'a mut Signatures,
    pub bytes: &'a mut HostBytes,
    pub runs: &'a mut HostRuns,
    /// Host memory changes while work runs, so it matters what each piece of work can write.
    pub follows_writers: bool,
}

impl HostWork<'_> {
    /// The state has yet to take the call in.
    pub fn follow(self, entry: &Entry, steps: &[Step]) {
        let (call, state) = (entry.call(), &self.follower.state);
        if self.follows_writers && !steps.iter().any(|step| step.runs() && step.action.is_work()) {
            self.bytes.keep_arguments(call.inputs, &state.allocations);
        }
        for (step, function) in steps.iter().zip(entry.function().into_iter().cycle()) {
            let count = &mut |action, _| self.runs.queued += u64::from(matches!(action, Action::CallsHost { .. }));
            self.follower.for_each_running(step, &call, count);
            match step.action {
                action if action.is_work() && step.runs() && self.follows_writers => {
                    let handed = || self.signatures.handed(self.trace, &call, &state.allocations);
                    let reach = || Reach::of(action, function, state, handed);
                    self.bytes.queued(call.seq, call.start_ns, &state.allocations, reach);
                }
                Action::Frees { address } if step.runs() => {
                    // HIP may free an allocation by any address in it.
                    let start = state.allocations.find(address).map_or(address, |found| found.address);
                    self.bytes.forget(start..start.saturating_add(1));
                }
                Action::Allocates { address, .. } => self.bytes.forget(address..address.saturating_add(1)),
                Action::Unmaps { address, size } => self.bytes.forget(address..address.saturating_add(size)),
                _ => {}
            }
        }
    }
}
