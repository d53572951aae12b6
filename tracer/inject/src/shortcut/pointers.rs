//! The plan for a function that has no effects, and only writes values of fixed sizes through its pointers.

use super::{draft_entry, is_self_contained, word_of};
use crate::hook::Hook;
use crate::live::Live;
use crate::thread::Thread;
use hiptape_channel::Draft;
use hiptape_formats::api::abi::Arguments;
use hiptape_formats::api::{Direction, Expr, Function, Memory, Model, Role, Type};
use hiptape_formats::trace::{Block, Content, MAX_BLOCK_OVERHEAD};

struct Output {
    word: usize,
    size: usize,
}

pub struct Pointers {
    outputs: Vec<Output>,
    /// For the blocks of all outputs.
    pub room: usize,
    /// The arguments that can name something that another thread made.
    references: Vec<usize>,
}

impl Pointers {
    pub fn of(model: &Model, function: &Function) -> Option<Self> {
        let (mut outputs, mut references) = (Vec::new(), Vec::new());
        for param in &function.params {
            match (&param.ty, &param.meaning.role) {
                (ty, role) if is_self_contained(model, ty, role) => {
                    references.extend((!model.is_plain(ty)).then(|| word_of(param)));
                }
                (
                    Type::Pointer { to, .. },
                    Role::Points { direction: Direction::Out, count: Expr::Number(1), element },
                ) if is_self_contained(model, to, &element.role) && !matches!(**to, Type::Char | Type::Void) => {
                    outputs.push(Output { word: word_of(param), size: model.size_of(to) });
                }
                _ => return None,
            }
        }
        Some(Self { room: outputs.iter().map(|output| MAX_BLOCK_OVERHEAD + output.size).sum(), outputs, references })
    }

    #[inline]
    pub fn enter(&self, hook: &Hook, args: Arguments, caller: u32, thread: &mut Thread) -> Option<()> {
        let clock = thread.outbox.clock;
        let time = if self.references.iter().all(|&word| args.word(word) == 0) {
            clock.unordered_ticks()
        } else {
            clock.ticks()
        };
        draft_entry(hook, args, (time, caller), 0, thread).map(Draft::send)
    }

    #[inline]
    pub fn put_outputs(&self, args: Arguments, succeeded: bool, live: &Live, draft: &mut Draft) {
        for output in self.outputs.iter().filter(|_| succeeded) {
            let address = args.word(output.word);
            if let Some(bytes) = live.read(address, output.size) {
                Block { address, content: Content::Pointee(bytes) }.encode(draft);
            }
        }
    }
}
