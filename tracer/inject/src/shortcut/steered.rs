//! The commonest calls, in a recording that has `--start`, `--stop` or `--keep`. Outside the window they pass by.

use super::frame::Frame;
use super::layout::Route;
use crate::checkpoint::visit::Visit;
use crate::hook::Hook;
use crate::window::{Steered, is_outside};

/// `record` takes the call otherwise, and is told whether it may use the shortcut.
#[inline(never)]
pub fn on_call(
    steered: &'static Steered,
    hook: &'static Hook,
    frame: Frame,
    record: fn(&'static Hook, Frame, bool) -> u64,
) -> u64 {
    let Some((visit, shortcut)) = Visit::begin(steered, hook, 0).zip(hook.shortcut.as_ref()) else {
        return record(hook, frame, true);
    };
    let skips = match &shortcut.route {
        Route::Outputs(_) => visit.skips_question(),
        Route::Launch(launch) => {
            visit.skips_launch(frame.get(launch.kernel), frame.get(launch.stream))
                && launch.events.iter().all(|&event| frame.get(event) == 0)
        }
    };
    let result = match skips {
        true => frame.call_original(hook.original, hook.convention.stack_words),
        false => record(hook, frame, !is_outside()),
    };
    visit.end(result);
    result
}
