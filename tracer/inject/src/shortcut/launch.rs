//! The shortcut for a launch that changes nothing that we follow: a known kernel, on a stream that is not being captured,
//! with no host memory in play.

use super::layout::LaunchLayout;
use super::quick_call::QuickCall;
use crate::arguments::{extra_kernel_args, gather_kernel_args};
use crate::device::tagging::Tagging;
use crate::process::{Shared, shared};
use crate::thread::Thread;
use hiptape_formats::trace::{Block, Content, MAX_BLOCK_OVERHEAD};
use hiptape_state::order::Tick;

/// What the arguments are gathered onto. Longer ones take the full way.
static ZEROS: [u8; 4096] = [0; _];

impl LaunchLayout {
    /// `None`, with nothing sent, if this launch is more than the shortcut covers.
    #[inline(always)]
    pub(super) fn enter(&self, entry: QuickCall, thread: &mut Thread) -> Option<(Option<Tagging>, Option<Tick>)> {
        let QuickCall { hook, frame, .. } = entry;
        if self.events.iter().any(|&event| frame.get(event) != 0) {
            return None;
        }
        let stack = thread.stack_of(frame.return_place());
        let (caller, live, outbox) = (entry.caller(thread), thread.live(), &mut thread.outbox);
        let mut shared = shared();
        // Read under the lock, it agrees with the order in which host memory was looked at.
        let time = outbox.clock.ticks();
        let (kernel, streams) = (frame.get(self.kernel), &shared.state.streams);
        let symbol = shared.symbols.known(kernel)?;
        let stream = streams.resolve(thread.id, frame.get(self.stream), hook.function.per_thread);
        let layout = symbol.kernel_args().filter(|_| streams.capture_of(stream).is_none())?;
        let zeros = ZEROS.get(..symbol.plain_size?)?;

        let mut draft = entry.draft(time, caller, stack, 2 * MAX_BLOCK_OVERHEAD + zeros.len(), &mut outbox.sender)?;
        Block { address: kernel, content: Content::Symbol(symbol.id) }.encode(&mut draft);
        let (params, extra) = (frame.get(self.params), self.extra.map_or(0, |extra| frame.get(extra)));
        Block { address: params | extra, content: Content::KernelArgs(zeros) }.encode(&mut draft);
        let args = draft.last_mut(zeros.len());
        match (params, extra) {
            (1.., 0) => gather_kernel_args(params, layout, &live, args)?,
            (0, 1..) => args.copy_from_slice(extra_kernel_args(extra, Some(symbol), &live)?),
            _ => return None,
        }
        if !outbox.light && !shared.host.ignores_launch(args, layout, &shared.state, &live) {
            return None;
        }
        let Shared { host, state, .. } = &mut *shared;
        let followed = host.enter_launch(stream, args, state);
        draft.send();
        let device = outbox.device_times.then(|| shared.queues_timed_work(stream));
        drop(shared);
        Some((device.map(|device| Tagging::begin_kernel(hook.copy, device, thread)), followed))
    }
}
