//! What all shortcuts do around the real function.

use super::frame::{Frame, FrameWord};
use crate::hook::Hook;
use crate::thread::{Thread, with_thread};
use hiptape_channel::{Draft, EnterHead, Sender};
use hiptape_state::Maker;

/// A call that is beginning.
#[derive(Clone, Copy)]
pub struct QuickCall<'a> {
    pub hook: &'a Hook,
    pub places: &'a [FrameWord],
    pub frame: Frame,
}

impl QuickCall<'_> {
    #[inline(always)]
    pub fn record<T>(
        self,
        enter: impl FnOnce(&mut Thread) -> Option<T>,
        leave: impl FnOnce(T, u32, &mut Thread),
    ) -> Option<u64> {
        // HIP's calls of itself take the full way.
        let entered = with_thread(|thread| {
            let entered = if thread.maker == Maker::Program { enter(thread) } else { None }?;
            thread.nest(self.hook.function);
            Some(entered)
        })??;
        let unwinding = Unwinding;
        let result = self.frame.call_original(self.hook.original, self.hook.convention.stack_words);
        std::mem::forget(unwinding);
        with_thread(|thread| {
            thread.maker = Maker::Program;
            let status = result as u32;
            if status != 0 {
                thread.send_stack_if_failed(self.hook.function, status.into(), self.frame.return_place());
            }
            leave(entered, status, thread);
        });
        Some(result)
    }

    /// These calls create nothing and wait for nothing, so no other thread's call must come before their end.
    #[inline(always)]
    pub fn end_time(thread: &Thread) -> u64 {
        thread.outbox.clock.unordered_ticks()
    }

    #[inline(always)]
    pub fn caller(self, thread: &mut Thread) -> u32 {
        thread.callers.find(self.frame.return_address(), &mut thread.outbox.sender)
    }

    /// The message up to its blocks, with room for them.
    #[inline(always)]
    pub fn draft(
        self,
        time: u64,
        caller: u32,
        stack: Option<u32>,
        room: usize,
        sender: &mut Sender,
    ) -> Option<Draft<'_>> {
        let head = EnterHead { time, function: self.hook.id, caller, stack };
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
            thread.maker = Maker::Program;
            thread.outbox.blocks.clear();
            thread.outbox.leave(thread.outbox.clock.ticks(), &[]);
        });
    }
}
