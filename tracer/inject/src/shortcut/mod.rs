//! Records the commonest calls by a plan that is made once from the model. The messages are those that
//! [`crate::call`] would send, and it takes over whenever a call is more than its plan covers.

mod launch;
mod pointers;

use crate::device::Tagging;
use crate::hook::Hook;
use crate::thread::{Thread, with_thread};
use hiptape_channel::{Draft, EnterHead};
use hiptape_formats::api::abi::{Arguments, Registers};
use hiptape_formats::api::{Field, Function, Library, Model, Role, Type};
use hiptape_formats::bytes::Put;
use launch::Launch;
use pointers::Pointers;

pub enum Shortcut {
    Pointers(Pointers),
    Launch(Launch),
}

impl Shortcut {
    pub fn of(model: &Model, function: &Function) -> Option<Self> {
        let is_ordinary = function.library == Library::Hip && function.declared && !function.traits.registers;
        if !is_ordinary || !function.returns_status {
            None
        } else if function.acts {
            Launch::of(model, function).map(Self::Launch)
        } else {
            Pointers::of(model, function).map(Self::Pointers)
        }
    }
}

/// Whether its own bytes are all that there is to record.
fn is_self_contained(model: &Model, ty: &Type, role: &Role) -> bool {
    model.is_plain(ty) || matches!((ty, role), (Type::Handle(_), Role::Plain) | (Type::Pointer { .. }, Role::Address))
}

/// Which eight bytes of the arguments hold a pointer or a handle.
fn word_of(param: &Field) -> usize {
    param.offset / 8
}

pub struct ShortCall {
    hook: &'static Hook,
    was_inside_hip: bool,
    tagging: Option<Tagging>,
    is_open: bool,
}

impl ShortCall {
    #[inline]
    pub fn enter(hook: &'static Hook, args: Arguments, return_address: u64) -> Option<Self> {
        let shortcut = hook.shortcut.as_ref().filter(|_| hook.copy.introduction.is_complete())?;
        with_thread(|thread| {
            let caller = thread.callers.find(return_address, &mut thread.outbox.sender);
            let tagging = match shortcut {
                Shortcut::Pointers(pointers) => pointers.enter(hook, args, caller, thread).map(|()| None)?,
                Shortcut::Launch(launch) => launch.enter(hook, args, caller, thread)?,
            };
            Some(Self { hook, was_inside_hip: std::mem::replace(&mut thread.inside_hip, true), tagging, is_open: true })
        })?
    }

    #[inline]
    pub fn leave(&mut self, args: Arguments, registers: &Registers) {
        let status = registers.results[0] as u32;
        with_thread(|thread| {
            (self.is_open, thread.inside_hip) = (false, self.was_inside_hip);
            let time = thread.outbox.clock.unordered_ticks();
            let live = thread.live();
            let pointers =
                if let Some(Shortcut::Pointers(pointers)) = &self.hook.shortcut { Some(pointers) } else { None };
            if let Some(mut draft) =
                thread.outbox.sender.draft_leave(time, status, pointers.map_or(0, |plan| plan.room))
            {
                pointers.inspect(|pointers| pointers.put_outputs(args, status == 0, &live, &mut draft));
                draft.send();
            }
            self.tagging.take().into_iter().for_each(|tagging| tagging.end(&mut thread.outbox));
        });
    }
}

/// An exception is passing through, or the thread is being cancelled.
impl Drop for ShortCall {
    #[inline]
    fn drop(&mut self) {
        if self.is_open {
            with_thread(|thread| {
                thread.inside_hip = self.was_inside_hip;
                thread.outbox.blocks.clear();
                thread.outbox.leave(thread.outbox.clock.ticks(), &[]);
            });
        }
    }
}

/// An entry up to its blocks, with room for them.
#[inline(always)]
fn draft_entry<'a>(
    hook: &Hook,
    args: Arguments,
    (time, caller): (u64, u32),
    room: usize,
    thread: &'a mut Thread,
) -> Option<Draft<'a>> {
    let head = EnterHead { time, function: hook.id, caller };
    let mut draft = thread.outbox.sender.draft_enter(head, hook.function.args_size, room)?;
    for word in args.words() {
        draft.put(&word.to_le_bytes());
    }
    Some(draft)
}
