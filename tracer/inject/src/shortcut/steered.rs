//! The commonest calls, in a recording that has `--start`, `--stop` or `--keep`. Outside the window they pass by.

use super::frame::Frame;
use super::layout::Route;
use crate::checkpoint::bypass::{self, Launch};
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
    let pass_on = || frame.call_original(hook.original, hook.convention.stack_words);
    let launch = match hook.shortcut.as_ref().map(|shortcut| &shortcut.route) {
        Some(Route::Launch(layout)) => Some(layout),
        _ if bypass::passes_shape(steered, hook.function) => return pass_on(),
        _ => None,
    };
    let is_plain = launch.is_some_and(|launch| launch.events.iter().all(|&event| frame.get(event) == 0));
    let launch = launch.map(|launch| (frame.get(launch.kernel), frame.get(launch.stream)));
    let known = launch.filter(|_| is_plain).and_then(|(kernel, stream)| Launch::of(hook.function, kernel, stream));
    if let Some(_pass) = known.as_ref().and_then(|known| known.pass(steered)) {
        return pass_on();
    }
    let Some(visit) = Visit::begin(steered, hook, 0) else { return record(hook, frame, true) };
    let skips = match launch {
        Some((kernel, stream)) => visit.skips_launch(kernel, stream) && is_plain,
        None => visit.skips_question(),
    };
    known.iter().filter(|_| skips).for_each(Launch::remember);
    let result = if skips { pass_on() } else { record(hook, frame, !is_outside()) };
    visit.end(result);
    result
}
