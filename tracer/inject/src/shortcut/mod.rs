//! Records the commonest calls by a plan that is made once from the model. The messages are those that
//! [`crate::call`] would send, and it takes over whenever a call is more than its plan covers.

mod frame;
mod launch;
mod outputs;

pub use frame::entry;

use crate::hook::Hook;
use crate::process::shared;
use crate::stacks;
use crate::thread::{Thread, with_thread};
use frame::{Frame, Place};
use hiptape_channel::{Draft, EnterHead, Sender};
use hiptape_formats::api::abi::Convention;
use hiptape_formats::api::{Function, Library, Model};
use launch::Launch;
use outputs::Outputs;

pub struct Shortcut {
    places: Vec<Place>,
    plan: Plan,
}

enum Plan {
    Outputs(Outputs),
    Launch(Launch),
}

impl Shortcut {
    pub fn of(model: &Model, function: &Function, convention: &Convention) -> Option<Self> {
        let is_ordinary = function.library == Library::Hip && function.declared && !function.traits.registers;
        let places = Place::all(convention).filter(|_| is_ordinary && function.returns_status)?;
        let plan = match function.acts {
            true => Plan::Launch(Launch::of(model, function, &places)?),
            false => Plan::Outputs(Outputs::of(model, function, &places)?),
        };
        Some(Self { places, plan })
    }

    /// Returns the function's result; or `None`, with nothing sent and the function not called.
    #[inline(always)]
    fn record(&self, hook: &Hook, frame: Frame) -> Option<u64> {
        let entry = Entry { hook, places: &self.places, frame };
        match &self.plan {
            Plan::Outputs(outputs) => entry.record(
                |thread| outputs.enter(entry, thread),
                |(), time, status, thread| outputs.leave(frame, time, status, thread),
            ),
            Plan::Launch(launch) => entry.record(
                |thread| launch.enter(entry, thread),
                |(tagging, followed), time, status, thread| {
                    followed.into_iter().for_each(|entered| shared().host.leave_launch(entered, status == 0));
                    thread.outbox.sender.draft_leave(time, status, 0).into_iter().for_each(Draft::send);
                    tagging.into_iter().for_each(|tagging| tagging.end(&mut thread.outbox));
                },
            ),
        }
    }
}

/// A call that is beginning.
#[derive(Clone, Copy)]
struct Entry<'a> {
    hook: &'a Hook,
    places: &'a [Place],
    frame: Frame,
}

impl Entry<'_> {
    #[inline(always)]
    fn record<T>(
        self,
        enter: impl FnOnce(&mut Thread) -> Option<T>,
        leave: impl FnOnce(T, u64, u32, &mut Thread),
    ) -> Option<u64> {
        // HIP's calls of itself take the full way.
        let entered = with_thread(|thread| {
            let entered = if thread.inside_hip { None } else { enter(thread) }?;
            thread.inside_hip = true;
            Some(entered)
        })??;
        let unwinding = Unwinding;
        let result = self.frame.call_original(self.hook);
        std::mem::forget(unwinding);
        with_thread(|thread| {
            thread.inside_hip = false;
            // These calls create nothing and wait for nothing, so no other thread's call must come before their end.
            let (time, status) = (thread.outbox.clock.unordered_ticks(), result as u32);
            if status != 0 {
                stacks::send_if_failed(self.hook.function, status.into(), thread, self.frame.return_address());
            }
            leave(entered, time, status, thread);
        });
        Some(result)
    }

    #[inline(always)]
    fn caller(self, thread: &mut Thread) -> u32 {
        thread.callers.find(self.frame.return_address(), &mut thread.outbox.sender)
    }

    /// The message up to its blocks, with room for them.
    #[inline(always)]
    fn draft(self, time: u64, caller: u32, room: usize, sender: &mut Sender) -> Option<Draft<'_>> {
        let head = EnterHead { time, function: self.hook.id, caller };
        let mut draft = sender.draft_enter(head, 8 * self.places.len(), room)?;
        for (word, &place) in draft.next_mut(8 * self.places.len()).as_chunks_mut().0.iter_mut().zip(self.places) {
            *word = self.frame.get(place).to_le_bytes();
        }
        Some(draft)
    }
}

/// Dropped only if an exception is passing through, or the thread is being cancelled.
struct Unwinding;

impl Drop for Unwinding {
    fn drop(&mut self) {
        with_thread(|thread| {
            thread.inside_hip = false;
            thread.outbox.blocks.clear();
            thread.outbox.leave(thread.outbox.clock.ticks(), &[]);
        });
    }
}
