//! What each executor learns from one pass over the trace, before its first call.

use super::failure_finder::FailureFinder;
use super::feeds::Feeds;
use super::memory::plan::MemoryPlan;
use crate::calls::schedule::{Entry, Follower, Turn};
use hiptape_formats::trace::Trace;
use hiptape_state::Step;

pub struct FirstPass {
    pub follower: Follower,
    pub memory: MemoryPlan,
    pub finder: FailureFinder,
    pub feeds: Feeds,
}

impl FirstPass {
    pub fn new(trace: &Trace) -> Self {
        let (follower, memory, finder) = Default::default();
        Self { follower, memory, finder, feeds: Feeds::new(&trace.facts) }
    }

    /// `observe` is shown a call as it starts, before the state takes it in.
    pub fn take(&mut self, trace: &Trace, turn: &Turn, observe: impl FnOnce(&Follower, &Entry, &[Step])) {
        let (Self { follower, memory, finder, feeds }, entry) = (self, &turn.entry);
        if turn.is_start {
            let steps = follower.steps(entry);
            finder.observe(trace, follower, entry, &steps);
            if entry.within.is_none() {
                memory.observe(follower, entry, &steps);
            }
            feeds.observe(trace, follower, entry, &steps);
            observe(follower, entry, &steps);
            follower.apply(entry, &steps);
        }
        // A call inside a library's has no turn to finish.
        if !turn.is_start || entry.within.is_some() {
            feeds.observe_blocks(entry.call().seq, entry.call().outputs());
        }
    }
}
