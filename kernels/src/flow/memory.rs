//! What loads, stores and atomics do with the pointers, and what the loads give.

use super::registers::{Exact, LAST_NUMBER, Pointers, Registers, SEGMENT, Value};
use crate::uses::{Deed, Shift, Use};
use hiptape_emulator::isa::instruction::{Format, Instruction};
use hiptape_emulator::isa::operand::Kind;
use hiptape_emulator::isa::transfer::{Narrow, Transfer};

pub struct Accesses<'a> {
    /// Those of the pointers among the arguments, in order.
    offsets: &'a [u32],
    deeds: [Use; LAST_NUMBER],
    read: Pointers,
    written: Pointers,
    /// Those that have been put into memory, where anything can find them.
    lost: Pointers,
}

fn bit(number: usize) -> Pointers {
    1 << number.min(LAST_NUMBER)
}

impl<'a> Accesses<'a> {
    pub fn new(offsets: &'a [u32]) -> Self {
        Self { offsets, deeds: [Use::UNUSED; _], read: 0, written: 0, lost: 0 }
    }

    pub fn forget_deeds(&mut self) {
        self.deeds.fill(Use::UNUSED);
    }

    pub fn lose(&mut self, pointers: Pointers) {
        self.lost |= pointers;
    }

    pub fn has_lost_all(&self) -> bool {
        self.lost & SEGMENT != 0
    }

    /// For each pointer.
    pub fn uses(&self) -> impl Iterator<Item = Use> {
        (0..self.offsets.len()).map(|number| {
            let mut found = self.deeds.get(number).copied().unwrap_or(Use::UNUSED);
            [found.may_read, found.may_write] =
                [self.read, self.written].map(|some| (some | self.lost) & bit(number) != 0);
            found
        })
    }

    /// The four bytes of the arguments from an offset on.
    pub fn argument(&self, offset: u32) -> Value {
        let before = |end: u32| self.offsets.partition_point(|&own| own < end);
        // The high dword of one that is not aligned lies in two.
        let high = before(offset.saturating_sub(7))..before(offset);
        match high.fold(0, |all, number| all | bit(number)) {
            0 if self.offsets.binary_search(&offset).is_err() => Value::number(Shift::of_argument(offset)),
            pointers => Value { pointers, ..Value::number(Shift::NONE) },
        }
    }

    pub fn follow(&mut self, instruction: &Instruction, transfer: &Transfer, registers: &mut Registers) {
        let [vector, data, base, offset] = &instruction.sources;
        self.lose(registers.pointers_in(data));
        let (mut address, result) = (Value::constant(instruction.immediate as u32), &instruction.result);
        match instruction.format {
            Format::Ds => self.lose(registers.pointers_in(base)),
            Format::Scratch => {}
            _ => {
                let low = [vector, base, offset].iter().fold(Value::ZERO, |sum, it| sum.plus(registers.dword(it, 0)));
                let high = registers.dword(if base.kind == Kind::None { vector } else { base }, 1);
                address = Value { pointers: high.pointers, ..address.plus(low) };
                // Loops often run on a pointer that has been moved ahead, and reach back from there.
                if instruction.immediate < 0 {
                    address.shift = address.shift.without(Shift::CONSTANT);
                }
                self.note(instruction, transfer, address);
            }
        }
        let kept = match transfer {
            Transfer::Load { part: Narrow::High, .. } => registers.dword(result, 0).pointers,
            _ => 0,
        };
        let loaded = |dword: u32| match (address.pointers & SEGMENT != 0, address.exact) {
            (true, Some(Exact::InSegment(start))) => self.argument(start.wrapping_add(4 * dword)),
            // With an index, any argument can be loaded. Narrow loads are of sizes that the runtime adds.
            (true, _) if transfer.bytes() >= 4 => Value { pointers: !SEGMENT, ..Value::LOADED },
            _ => Value::LOADED,
        };
        registers.set_all(result, (0..).map(loaded).map(|it| Value { pointers: it.pointers | kept, ..it }));
        if instruction.loads_to_lds {
            self.lose(address.pointers & SEGMENT);
        }
    }

    fn note(&mut self, instruction: &Instruction, transfer: &Transfer, address: Value) {
        let pointers = address.pointers & !SEGMENT;
        self.read |= if transfer.reads() { pointers } else { 0 };
        self.written |= if transfer.writes() { pointers } else { 0 };
        let deed = match (transfer.writes(), instruction.is_coherent) {
            (true, false) => Deed::Writes,
            (true, true) => Deed::Updates,
            (false, false) => Deed::Reads,
            (false, true) => Deed::Polls,
        };
        if let Some(only) =
            self.deeds.get_mut(pointers.trailing_zeros() as usize).filter(|_| pointers.is_power_of_two())
        {
            only.add(deed, address.shift);
        }
    }
}
