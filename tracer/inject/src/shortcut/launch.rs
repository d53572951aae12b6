//! The plan for a launch that changes nothing that we follow: a known kernel, on a stream that is not being captured,
//! with no host memory in play.

use super::{draft_entry, word_of};
use crate::arguments::{extra_kernel_args, gather_kernel_args};
use crate::device::Tagging;
use crate::hook::Hook;
use crate::process::shared;
use crate::thread::Thread;
use hiptape_channel::MAX_DRAFT;
use hiptape_formats::api::abi::Arguments;
use hiptape_formats::api::{Action, Expr, Function, Model, Role, Type};
use hiptape_formats::trace::{Block, Content, MAX_BLOCK_OVERHEAD};

/// Which words of the arguments hold what.
pub struct Launch {
    kernel: usize,
    stream: usize,
    params: usize,
    extra: Option<usize>,
    /// Events to record, which must be null.
    events: Vec<usize>,
}

impl Launch {
    pub fn of(model: &Model, function: &Function) -> Option<Self> {
        let Some(Expr::Place { offset: stream, then, .. }) = &function.stream else { return None };
        let (mut kernel, mut params, mut extra, mut events) = (None, None, None, Vec::new());
        for param in function.params.iter().filter(|param| param.offset != *stream && !model.is_plain(&param.ty)) {
            match (&param.ty, &param.meaning.role) {
                (_, Role::Kernel) => kernel = Some(word_of(param)),
                (_, Role::KernelParams { .. }) => params = Some(word_of(param)),
                (_, Role::KernelExtra { .. }) => extra = Some(word_of(param)),
                (Type::Handle(_), Role::Plain) => events.push(word_of(param)),
                _ => return None,
            }
        }
        let mut actions = Vec::new();
        model.for_each_action(function, &vec![0; function.args_size], &(), &|_| 1, &mut |_, action| {
            actions.push(action)
        });
        actions.retain(|action| *action != Action::RecordsEvent { event: 0 });
        let only_launches = actions == [Action::Launches { kernel: 0 }] && then.is_empty();
        only_launches.then_some(Self { kernel: kernel?, stream: stream / 8, params: params?, extra, events })
    }

    /// `None`, with nothing sent, if this launch is more than the plan covers.
    #[inline]
    pub fn enter(&self, hook: &Hook, args: Arguments, caller: u32, thread: &mut Thread) -> Option<Option<Tagging>> {
        if thread.inside_hip || self.events.iter().any(|&event| args.word(event) != 0) {
            return None;
        }
        let (live, shared, kernel) = (thread.live(), shared(), args.word(self.kernel));
        // Read under the lock, it agrees with the order in which host memory was looked at.
        let time = thread.outbox.clock.ticks();
        let (symbol, streams) = (shared.symbols.known(kernel)?, &shared.state.streams);
        let stream = streams.resolve(thread.id, args.word(self.stream), hook.function.per_thread);
        let mut buffer = std::mem::take(&mut thread.kernel_args);
        let (address, bytes) = match (args.word(self.params), self.extra.map_or(0, |extra| args.word(extra))) {
            (0, 0) => (0, [].as_slice()),
            (params, 0) => (params, gather_kernel_args(params, symbol, &live, &mut buffer)?),
            (0, extra) => (extra, extra_kernel_args(extra, Some(symbol), &live)?),
            _ => return None,
        };
        let is_covered = streams.capture_of(stream).is_none()
            && bytes.len() < MAX_DRAFT / 2
            && (thread.outbox.light
                || symbol.code.managed.is_empty() && shared.host.ignores_launch(bytes, &shared.state));
        let entered = is_covered.then(|| {
            let mut draft = draft_entry(hook, args, (time, caller), 2 * MAX_BLOCK_OVERHEAD + bytes.len(), thread)?;
            Block { address: kernel, content: Content::Symbol(symbol.id) }.encode(&mut draft);
            if address != 0 {
                Block { address, content: Content::KernelArgs(bytes) }.encode(&mut draft);
            }
            draft.send();
            let outbox = &mut thread.outbox;
            Some(
                outbox
                    .device_times
                    .then(|| thread.device_times.begin_kernel(hook.copy, streams.device_of(stream), outbox)),
            )
        });
        thread.kernel_args = buffer;
        entered?
    }
}
