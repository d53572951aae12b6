//! Follows values from a kernel's argument segment to the addresses of its loads, stores and atomics, on all paths.
//!
//! Which pointers a register may come from is never too small a set: where the trail ends, as at a call or when a pointer
//! is put into memory, the kernel may do anything with it. How far an address lies from its pointer is only a best guess.

mod arithmetic;
mod blocks;
mod memory;
mod registers;
mod step;

use crate::uses::{Shift, Use, Uses};
use blocks::Blocks;
use hiptape_emulator::isa::decode::Encoding;
use hiptape_emulator::isa::operand::Location;
use memory::Accesses;
use registers::{Registers, Value};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry as Slot;
use std::ops::Range;

/// For one kernel: the instructions followed, and the registers copied.
const MAX_STEPS: usize = 1 << 22;
/// No more scalar registers are set when a wave starts.
const FIRST_SCALARS: u8 = 24;

/// How a kernel starts.
pub struct Entry {
    /// That of its first word.
    pub index: usize,
    pub encoding: Encoding,
    /// The first of the two registers that point at the arguments.
    pub segment: Option<u8>,
    /// The first register that holds an argument already, and the dwords that are there.
    pub preloaded: (u8, Range<u32>),
}

impl Entry {
    fn registers(&self, accesses: &Accesses) -> Registers {
        let (mut registers, (first, dwords)) = (Registers::default(), self.preloaded.clone());
        let ids = (0..FIRST_SCALARS).map(Location::Scalar).chain((0..3).map(Location::Vector));
        ids.for_each(|place| registers.set(place, Value::number(Shift::NONE)));
        for (place, value) in self.segment.iter().flat_map(|&low| (low..).zip(Value::SEGMENT)) {
            registers.set(Location::Scalar(place), value);
        }
        for (place, dword) in (first..=u8::MAX).zip(dwords) {
            registers.set(Location::Scalar(place), accesses.argument(4 * dword));
        }
        registers
    }
}

/// `None` if it takes too long. It adds the work that it did to `steps`.
pub fn follow(words: &[u32], entry: &Entry, pointers: &[u32], steps: &mut usize) -> Option<Uses> {
    let limit = *steps + MAX_STEPS;
    let (blocks, mut accesses) = (Blocks::from(words, entry.index, entry.encoding, steps)?, Accesses::new(pointers));
    let mut starts = FxHashMap::from_iter([(entry.index, entry.registers(&accesses))]);
    let mut open = BTreeSet::from([entry.index]);
    while let Some(index) = open.pop_first() {
        let (block, mut registers) = (blocks.at(index), starts[&index].clone());
        *steps += step::run(&block.instructions, &mut registers, &mut accesses);
        for next in block.next.into_iter().flatten() {
            *steps += registers.len();
            let has_changed = match starts.entry(next) {
                Slot::Occupied(known) => known.into_mut().join(&registers),
                Slot::Vacant(slot) => {
                    slot.insert(registers.clone());
                    true
                }
            };
            open.extend(has_changed.then_some(next));
        }
        (*steps < limit).then_some(())?;
    }
    // Until now an address could seem to come from one pointer, and later turn out to come from either of two.
    accesses.forget_deeds();
    for (index, mut registers) in starts {
        step::run(&blocks.at(index).instructions, &mut registers, &mut accesses);
    }
    let is_complete = blocks.is_complete && !accesses.has_lost_all();
    let of = |(&offset, mut found): (&u32, Use)| {
        (found.may_read, found.may_write) = (found.may_read || !is_complete, found.may_write || !is_complete);
        (offset, found)
    };
    Some(Uses { pointers: pointers.iter().zip(accesses.uses()).map(of).collect(), is_complete })
}
