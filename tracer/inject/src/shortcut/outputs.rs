//! The shortcut for a function that has no effects, and only writes values of fixed sizes through its pointers.

use super::frame::Frame;
use super::layout::OutputLayout;
use super::quick_call::QuickCall;
use crate::thread::Thread;
use hiptape_channel::Draft;
use hiptape_formats::api::Memory;
use hiptape_formats::trace::{Block, Content};

impl OutputLayout {
    /// Returns the time of the entry.
    #[inline(always)]
    pub(super) fn enter(&self, entry: QuickCall, thread: &mut Thread) -> Option<u64> {
        let (caller, clock) = (entry.caller(thread), thread.outbox.clock);
        let stands_alone = self.references.iter().all(|&place| entry.frame.get(place) == 0);
        let time = if stands_alone { clock.unordered_ticks() } else { clock.ticks() };
        entry.draft(time, caller, None, 0, &mut thread.outbox.sender).map(Draft::send).map(|()| time)
    }

    #[inline(always)]
    pub fn leave(&self, frame: Frame, began: u64, status: u32, thread: &mut Thread) {
        let time = if self.is_instant { began } else { QuickCall::end_time(thread) };
        let live = thread.live();
        let Some(mut draft) = thread.outbox.sender.draft_leave(time, status, self.room) else { return };
        for &(place, size) in if status == 0 { &self.pointers[..] } else { &[] } {
            let address = frame.get(place);
            if let Some(bytes) = live.read(address, size) {
                Block { address, content: Content::Pointee(bytes) }.encode(&mut draft);
            }
        }
        draft.send();
    }
}
