//! The plan for a function that has no effects, and only writes values of fixed sizes through its pointers.

use super::Entry;
use super::frame::{Frame, Place};
use crate::thread::Thread;
use hiptape_channel::Draft;
use hiptape_formats::api::{Direction, Expr, Function, Memory, Model, Role, Type};
use hiptape_formats::trace::{Block, Content, MAX_BLOCK_OVERHEAD};

pub struct Outputs {
    /// Each pointer, and the size of its value.
    pointers: Vec<(Place, usize)>,
    /// For the blocks of all of them.
    room: usize,
    /// The arguments that can name something that another thread made.
    references: Vec<Place>,
}

impl Outputs {
    pub fn of(model: &Model, function: &Function, places: &[Place]) -> Option<Self> {
        let (mut pointers, mut references) = (Vec::new(), Vec::new());
        for param in function.params.iter().filter(|param| !model.is_plain(&param.ty)) {
            let place = places[param.offset / 8];
            match (&param.ty, &param.meaning.role) {
                (ty, role) if is_opaque(ty, role) => references.push(place),
                (
                    Type::Pointer { to, .. },
                    Role::Points { direction: Direction::Out, count: Expr::Number(1), element },
                ) if is_opaque(to, &element.role) || model.is_plain(to) && !matches!(**to, Type::Char | Type::Void) => {
                    pointers.push((place, model.size_of(to)));
                }
                _ => return None,
            }
        }
        Some(Self { room: pointers.iter().map(|(_, size)| MAX_BLOCK_OVERHEAD + size).sum(), pointers, references })
    }

    #[inline(always)]
    pub(super) fn enter(&self, entry: Entry, thread: &mut Thread) -> Option<()> {
        let (caller, clock) = (entry.caller(thread), thread.outbox.clock);
        let stands_alone = self.references.iter().all(|&place| entry.frame.get(place) == 0);
        let time = if stands_alone { clock.unordered_ticks() } else { clock.ticks() };
        entry.draft(time, caller, 0, &mut thread.outbox.sender).map(Draft::send)
    }

    #[inline(always)]
    pub fn leave(&self, frame: Frame, time: u64, status: u32, thread: &mut Thread) {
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

/// Whether it is a reference whose own bytes are all that there is to record.
fn is_opaque(ty: &Type, role: &Role) -> bool {
    matches!((ty, role), (Type::Handle(_), Role::Plain) | (Type::Pointer { .. }, Role::Address))
}
