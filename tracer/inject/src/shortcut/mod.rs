//! Records the commonest calls by a layout that is made once from the model. The messages are those that
//! [`crate::call`] would send, and it takes over whenever a call is more than its shortcut covers.

mod frame;
mod launch;
pub mod layout;
mod outputs;
mod quick_call;
mod steered;

pub use frame::Frame;

use crate::entry::record_in_full;
use crate::hook::Hook;
use crate::process::shared;
use crate::window;
use hiptape_channel::Draft;
use layout::{Route, Shortcut};
use quick_call::QuickCall;

#[inline(always)]
pub fn on_call(hook: &'static Hook, frame: Frame) -> u64 {
    match window::steered() {
        Some(steered) => steered::on_call(steered, hook, frame, record),
        None => record(hook, frame, true),
    }
}

#[inline(always)]
fn record(hook: &'static Hook, frame: Frame, may_be_quick: bool) -> u64 {
    let shortcut = hook.shortcut.as_ref().filter(|_| may_be_quick && hook.copy.introduction.is_complete());
    shortcut.and_then(|shortcut| shortcut.record(hook, frame)).unwrap_or_else(|| take_the_full_way(hook, frame))
}

#[inline(never)]
fn take_the_full_way(hook: &'static Hook, frame: Frame) -> u64 {
    // SAFETY: these are the call's own arguments.
    unsafe { frame.pass_to(hook, record_in_full) }
}

impl Shortcut {
    /// Returns the function's result; or `None`, with nothing sent and the function not called.
    #[inline(always)]
    fn record(&self, hook: &Hook, frame: Frame) -> Option<u64> {
        let entry = QuickCall { hook, places: &self.places, frame };
        match &self.route {
            Route::Outputs(outputs) => entry.record(
                |thread| outputs.enter(entry, thread),
                |began, status, thread| outputs.leave(frame, began, status, thread),
            ),
            Route::Launch(launch) => entry.record(
                |thread| launch.enter(entry, thread),
                |(tagging, followed), status, thread| {
                    let time = QuickCall::end_time(thread);
                    followed.into_iter().for_each(|entered| shared().host.leave_launch(entered, status == 0));
                    thread.outbox.sender.draft_leave(time, status, 0).into_iter().for_each(Draft::send);
                    tagging.into_iter().for_each(|tagging| tagging.end(&mut thread.outbox));
                },
            ),
        }
    }
}
