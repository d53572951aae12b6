//! The formats of memory instructions.

use super::decode::{NULL, VECTOR, Words, start};
use super::instruction::{Format, Instruction, Kind, Location, Operand};
use super::table::{Action, Form};
use super::transfer::Transfer;
use super::{bit, field, signed_field};

/// Options of a buffer instruction: what its address registers hold.
pub const HAS_OFFSET: u32 = 0;
pub const HAS_INDEX: u32 = 1;

fn vector(word: u32, start: u32, dwords: u32) -> Operand {
    Operand::new(Location::Vector(field(word, start, 8) as u8), Kind::Dwords(dwords as u8))
}

/// The dwords of a vector memory instruction's result and of its data.
fn widths(instruction: &Instruction, returns: bool) -> (u32, u32) {
    let op = instruction.op;
    match op.action {
        Action::Memory(Transfer::Load { bytes, .. }) => (bytes.div_ceil(4), 0),
        Action::Memory(Transfer::Store { bytes, .. }) => (0, bytes.div_ceil(4)),
        Action::Memory(Transfer::Atomic { bytes, inputs, .. }) => (bytes / 4 * u32::from(returns), bytes / 4 * inputs),
        _ => (op.result.dwords().into(), op.sources[1].dwords().into()),
    }
}

pub fn scalar(words: &mut Words, word: u32) -> Option<Instruction> {
    let mut instruction = start(Format::Smem, field(word, 18, 8))?;
    let (op, second_word) = (instruction.op, words.next()?);
    instruction.result = words.operand(field(word, 6, 7), op.result)?;
    instruction.sources[2] = words.operand(field(word, 0, 6) * 2, op.sources[2])?;
    instruction.sources[3] = words.operand(second_word >> 25, op.sources[3])?;
    instruction.immediate = signed_field(second_word, 0, 21);
    Some(instruction)
}

pub fn lds(words: &mut Words, word: u32) -> Option<Instruction> {
    let uses_gds = bit(word, 17);
    let mut instruction = start(Format::Ds, field(word, 18, 8)).filter(|_| !uses_gds)?;
    let (op, registers) = (instruction.op, words.next()?);
    let (result, data) = widths(&instruction, op.form != Form::Plain);
    let (result, first, second) = match (op.form, &op.action) {
        (Form::TwoAddresses(_), _) => (2 * result, data, data),
        (_, Action::Memory(Transfer::Atomic { inputs: 2, .. })) => (result, data / 2, data / 2),
        _ => (result, data, 0),
    };
    let address = if matches!(op.action, Action::Memory(_)) { 1 } else { op.sources[0].dwords().into() };
    instruction.result = vector(registers, 24, result);
    instruction.sources[..3].copy_from_slice(&[
        vector(registers, 0, address),
        vector(registers, 8, first),
        vector(registers, 16, second),
    ]);
    instruction.immediate = field(word, 0, 16) as i32;
    Some(instruction)
}

/// Flat, scratch and global.
pub fn flat(words: &mut Words, word: u32) -> Option<Instruction> {
    let format = *[Format::Flat, Format::Scratch, Format::Global].get(field(word, 16, 2) as usize)?;
    let mut instruction = start(format, field(word, 18, 7))?;
    let registers = words.next()?;
    let (result, data) = widths(&instruction, bit(word, 14));
    let base = field(registers, 16, 7);
    let (address_dwords, base_kind) = match format {
        Format::Scratch => (field(registers, 23, 1), Kind::B32),
        Format::Global if base != NULL => (1, Kind::U64),
        _ => (2, Kind::None),
    };
    instruction.result = vector(registers, 24, result);
    instruction.sources[0] = vector(registers, 0, address_dwords);
    instruction.sources[1] = vector(registers, 8, data);
    instruction.sources[2] = words.operand(base, base_kind)?;
    instruction.immediate = signed_field(word, 0, 13);
    Some(instruction)
}

pub fn buffer(words: &mut Words, word: u32) -> Option<Instruction> {
    let mut instruction = start(Format::Buffer, field(word, 18, 8))?;
    let reports_misses = |registers: &u32| bit(*registers, 21);
    let registers = words.next().filter(|registers| !reports_misses(registers))?;
    let (result, data) = widths(&instruction, bit(word, 14));
    if result + data == 0 {
        return Some(instruction);
    }
    instruction.options = field(registers, 22, 2);
    instruction.result = vector(registers, 8, result);
    instruction.result.implicit = data > 0;
    instruction.sources = [
        words.operand(VECTOR + field(registers, 0, 8), Kind::Dwords(instruction.options.count_ones() as u8))?,
        vector(registers, 8, data),
        words.operand(field(registers, 16, 5) * 4, Kind::Dwords(4))?,
        words.operand(registers >> 24, Kind::B32)?,
    ];
    instruction.immediate = field(word, 0, 12) as i32;
    Some(instruction)
}
