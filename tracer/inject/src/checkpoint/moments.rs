//! Notices where the program itself opens or closes its window: at a range, a profiler's call, or a call's number.

use super::helper::tell;
use crate::live::Live;
use crate::thread::{shielded, with_thread};
use crate::window::{self, Phase, Steered};
use hiptape_channel::{CheckpointStep, Moment};
use hiptape_formats::api::{Function, Purpose};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[inline(always)]
pub fn may_be_one(steered: &Steered, function: &Function) -> bool {
    use Purpose::{PushesRange, StartsProfile, StartsRange, StopsProfile};
    steered.counts_calls || matches!(function.traits.purpose, PushesRange | StartsRange | StartsProfile | StopsProfile)
}

/// The call is about to begin, and a range's name is its first argument. Returns whether the window ends here.
#[cold]
pub fn notice(steered: &Steered, function: &Function, first_argument: u64, is_outermost: bool) -> bool {
    let Steered { plan, calls, ranges, .. } = steered;
    let number = (is_outermost && !function.traits.registers).then(|| calls.fetch_add(1, Relaxed) + 1);
    let is_here = |moment: &Option<Moment>, ranges: &AtomicU64, profile: Purpose| match moment {
        Some(Moment::Call(wanted)) => number == Some(*wanted),
        Some(Moment::Profiler) => function.is(profile),
        Some(Moment::Range { name, number }) => {
            let is_named = || Live::new(0..0).text(first_argument) == Some(name.as_bytes());
            (function.is(Purpose::PushesRange) || function.is(Purpose::StartsRange))
                && shielded(is_named) == Some(true)
                && ranges.fetch_add(1, Relaxed) + 1 == *number
        }
        _ => false,
    };
    let has_begun = steered.phase() > Phase::Before || steered.steering.has_started();
    if is_here(&plan.start, &ranges[0], Purpose::StartsProfile) {
        steered.advance_to(Phase::Opening);
    }
    // Programs pause a profiler before they first resume it.
    is_here(&plan.stop, &ranges[1], Purpose::StopsProfile) && (has_begun || plan.stop != Some(Moment::Profiler))
}

/// This thread has passed the gate, so no checkpoint is being taken.
#[cold]
pub fn close(steered: &Steered, is_outermost: bool) {
    if steered.phase() != Phase::After {
        // The collector must hear of it before any call that was made outside.
        with_thread(|thread| tell(thread, CheckpointStep::WindowEnds));
        steered.advance_to(Phase::After);
    }
    window::set_outside(is_outermost || window::is_outside());
}
