//! Says where the program made a call. A thread describes each stack once, and then names it by its slot.

mod code;
mod interpreter;
mod native;

pub use native::{Word, end_of_frame};

use crate::loaded::GENERATION;
use hiptape_channel::{Notice, Sender};
use hiptape_formats::api::{Action, Function, Library};
use interpreter::{Interpreter, Position};
use native::NativeStacks;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// A thread that has met this many stacks starts afresh, which keeps its memory flat.
const SLOTS: u32 = 1 << 14;

/// Whether each call of it says where it was made. The others do so only if they fail.
pub fn has_line(function: &Function) -> bool {
    use Action::*;
    let only_chooses = |action: &Action| {
        matches!(action, SetsDevice { .. } | ConfiguresLaunch)
            || matches!(action, NamesContext { .. } | SetsContext { .. } | PushesContext { .. } | PopsContext)
    };
    let acts = function.acts && !function.does(only_chooses);
    !function.traits.registers && (acts || function.library != Library::Hip || !function.declared)
}

/// The stacks that a thread has described to the collector.
#[derive(Default)]
pub struct SentStacks {
    generation: u64,
    next_slot: u32,
    interpreter: Option<Interpreter>,
    native: NativeStacks,
    /// By the Python frames, and then the index of the native stack that goes with them.
    python: FxHashMap<Vec<Position>, Vec<(Option<usize>, u32)>>,
    positions: Vec<Position>,
}

impl SentStacks {
    /// `in_use` is the thread's stack from the call's return address on; only that word in a coroutine.
    /// Unless `is_whole`, Python's frames stand for the native ones, of which only the line is otherwise wanted.
    #[inline]
    pub fn slot(&mut self, in_use: Range<u64>, is_whole: bool, sender: &mut Sender) -> u32 {
        if self.generation != GENERATION.load(Relaxed) || self.next_slot == SLOTS {
            self.start_afresh(sender);
        }
        if let Some(interpreter) = &self.interpreter {
            interpreter.walk(&mut self.positions);
            if !self.positions.is_empty() {
                return self.python_slot(in_use, is_whole, sender);
            }
        }
        let index = self.native.find(in_use);
        match self.native.stacks[index].slots[usize::from(is_whole)] {
            Some(slot) => slot,
            None => {
                let slot = self.describe(Some(index), is_whole, sender);
                *self.native.stacks[index].slots[usize::from(is_whole)].insert(slot)
            }
        }
    }

    #[inline(never)]
    fn python_slot(&mut self, in_use: Range<u64>, is_whole: bool, sender: &mut Sender) -> u32 {
        let native = is_whole.then(|| self.native.find(in_use));
        let known = self.python.get(&self.positions).and_then(|known| known.iter().find(|(own, _)| *own == native));
        if let Some(&(_, slot)) = known {
            return slot;
        }
        let slot = self.describe(native, is_whole, sender);
        self.python.entry(self.positions.clone()).or_default().push((native, slot));
        slot
    }

    #[cold]
    fn start_afresh(&mut self, sender: &mut Sender) {
        *self = Self { generation: GENERATION.load(Relaxed), ..Self::default() };
        match Interpreter::find() {
            Ok(found) => self.interpreter = found,
            Err(reason) => sender.notice(&Notice::Warning(reason)),
        }
    }

    #[cold]
    fn describe(&mut self, native: Option<usize>, is_whole: bool, sender: &mut Sender) -> u32 {
        let (files, frames) = native.map(|index| self.native.stacks[index].describe()).unwrap_or_default();
        let python = self.positions.iter().filter_map(|&position| self.interpreter.as_ref()?.describe(position));
        sender.notice(&Notice::Stack { slot: self.next_slot, files, frames, is_whole, python: python.collect() });
        self.next_slot += 1;
        self.next_slot - 1
    }
}
