//! What a call of RCCL's needs recorded beyond its arguments.

mod communicators;
pub mod pending;
pub mod secret;
pub mod slots;
pub mod staging;

use crate::hook::Hook;
use crate::live::Live;
use crate::outbox::Outbox;
use crate::process::shared;
use hiptape_formats::api::{Action, Collective, Function, Memory, Purpose};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::ThreadId;
use hiptape_formats::trace::{Blocks, BlocksBuf, Content};
use hiptape_state::Step;
use pending::{Collectives, Transfer};
use staging::Staging;

/// The program's memory, with the descriptions that have been made for one call.
struct Described<'a>(&'a Live, Blocks<'a>);

impl Memory for Described<'_> {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.0.read(address, len)
    }

    fn description(&self, handle: u64) -> Option<&[u8]> {
        self.1.description_of(handle)
    }
}

impl Collectives {
    /// Returns the blocks for the call's entry, and the copies to queue around it.
    pub fn before_call(
        &mut self,
        (hook, args): (&Hook, &[u8]),
        thread: ThreadId,
        live: &Live,
        outbox: &mut Outbox,
    ) -> (BlocksBuf, Option<Staging>) {
        let (function, mut blocks) = (hook.function, BlocksBuf::new());
        self.is_lending = function.is(Purpose::LendsMemory);
        let born = communicators::before_call(hook, args, thread, live, &mut blocks);
        let mut staging = Staging::default();
        staging.devices.extend(born.iter().map(|birth| birth.member.device));
        self.births.extend(born);
        if !outbox.collectives {
            self.group.take(function, None);
            return (blocks, None);
        }
        let collective = Collective::of(function, args, &Described(live, blocks.blocks())).map(|collective| {
            let id = u64::from(outbox.session.new_id());
            blocks.push(collective.communicator, Content::HostFunction(id));
            (id, collective)
        });
        let launched = self.group.take(function, collective);
        for (id, collective) in launched.iter().filter(|_| !function.is(Purpose::DropsGroup)) {
            let [sent, received] = Transfer::both(*id, collective, thread, &shared().state, outbox);
            staging.before.push(sent);
            staging.after.push((collective.communicator, received));
        }
        (blocks, Some(staging))
    }

    /// The call has returned. Returns the copies that can follow their collectives now.
    pub fn confirm(
        &mut self,
        function: &Function,
        args: &[u8],
        status: u64,
        staging: Staging,
        live: &Live,
    ) -> Vec<Transfer> {
        if function.is(Purpose::PollsCommunicator) {
            let state = function.word("asyncError", args).and_then(|place| live.read(place, 4)).map(word);
            let ready = function.word("comm", args).filter(|_| status == 0 && state == Some(0));
            return self.unconfirmed.extract_if(.., |(own, _)| Some(*own) == ready).map(|(_, copy)| copy).collect();
        }
        if status == function.traits.goes_on_with {
            self.unconfirmed.extend(staging.after);
            return Vec::new();
        }
        staging.after.into_iter().filter(|_| status == 0).map(|(_, copy)| copy).collect()
    }

    /// Adds to the blocks for the call's exit. `status` is RCCL's own.
    pub fn after_call(&mut self, hook: &Hook, status: u64, live: &Live, blocks: &mut BlocksBuf) {
        self.is_lending = false;
        if !self.group.is_open() {
            let births = std::mem::take(&mut self.births);
            if status == 0 || status == hook.function.traits.goes_on_with {
                communicators::deliver(births, hook, status == 0, live, blocks);
            }
        } else if status == 0 {
            // A program may keep each handle elsewhere before the group ends, and use its place for the next.
            let given = self.births.extract_if(.., |birth| birth.member.size > 0).collect();
            communicators::deliver(given, hook, false, live, blocks);
        }
    }
}

/// RCCL's own steps, as far as they bear on the program's host memory: they are work, and they order other work.
pub fn outline(steps: &[Step]) -> Vec<Step> {
    let outlined = |step: &Step| match step.action {
        Action::Copies(_) | Action::Fills(_) => Some(Step { action: Action::Launches { kernel: 0 }, ..*step }),
        Action::Allocates { .. } | Action::Aliases { .. } | Action::Maps { .. } | Action::Queues => None,
        _ => Some(*step),
    };
    steps.iter().filter_map(outlined).collect()
}
