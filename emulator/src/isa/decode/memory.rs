//! The formats of memory instructions.

use super::words::{VECTOR, Words, accumulator_if};
use crate::bits::{bit, field, signed_field};
use crate::isa::image::DIMENSIONS;
use crate::isa::instruction::{Form, Format, Instruction};
use crate::isa::operand::{Kind, Operand};
use crate::isa::transfer::Transfer;
use crate::target::Target;

/// The registers whose number is in a byte of `word`.
fn registers(words: &mut Words, word: u32, start: u32, dwords: u32, in_accumulators: bool) -> Option<Operand> {
    words.operand(accumulator_if(in_accumulators, VECTOR + field(word, start, 8)), Kind::Dwords(dwords as u8))
}

/// The dwords of a memory instruction's result and of its data.
fn widths(instruction: &Instruction, returns: bool) -> (u32, u32) {
    match instruction.transfer() {
        Some(Transfer::Load { .. }) if instruction.loads_to_lds => (0, 0),
        Some(Transfer::Load { bytes, .. }) => (bytes.div_ceil(4), 0),
        Some(Transfer::Store { bytes, .. }) => (0, bytes.div_ceil(4)),
        Some(Transfer::Atomic { bytes, inputs, .. }) => (bytes / 4 * u32::from(returns), bytes / 4 * inputs),
        None => (instruction.op.result.dwords().into(), instruction.op.sources[1].dwords().into()),
    }
}

/// `is_marked` says that the instruction has a bit set that takes it past a cache.
fn set_coherence(instruction: &mut Instruction, is_marked: bool) {
    instruction.is_coherent = is_marked || matches!(instruction.transfer(), Some(Transfer::Atomic { .. }));
}

/// Only narrow loads can go to LDS.
fn set_destination(instruction: &mut Instruction, is_lds: bool) -> Option<()> {
    instruction.loads_to_lds = is_lds;
    (!is_lds || matches!(instruction.transfer(), Some(Transfer::Load { bytes: ..=4, .. }))).then_some(())
}

pub fn scalar(words: &mut Words, word: u32) -> Option<Instruction> {
    let mut instruction = words.start(Format::Smem, field(word, 18, 8))?;
    let (op, second) = (instruction.op, words.next()?);
    let is_marked = bit(word, if words.is_cdna() { 16 } else { 14 });
    let (result, data) = widths(&instruction, is_marked);
    set_coherence(&mut instruction, is_marked);
    instruction.result = words.operand(field(word, 6, 7), Kind::Dwords(result as u8))?;
    instruction.result.is_implicit = data > 0;
    if instruction.transfer().is_none() {
        return Some(instruction);
    }
    instruction.sources[1] = words.operand(field(word, 6, 7), Kind::Dwords(data as u8))?;
    instruction.sources[2] = words.operand(field(word, 0, 6) * 2, op.sources[2])?;
    let (has_immediate, has_register) = if words.is_cdna() { (bit(word, 17), bit(word, 14)) } else { (true, true) };
    if has_register || !has_immediate {
        instruction.sources[3] =
            words.operand(if has_register { second >> 25 } else { field(second, 0, 7) }, Kind::B32)?;
    }
    instruction.immediate = if has_immediate { signed_field(second, 0, 21) } else { 0 };
    Some(instruction)
}

pub fn lds(words: &mut Words, word: u32) -> Option<Instruction> {
    let start = if words.is_cdna() { 17 } else { 18 };
    let mut instruction = words.start(Format::Ds, field(word, start, 8))?;
    let (op, second, in_accumulators) = (instruction.op, words.next()?, words.is_cdna() && bit(word, 25));
    let uses_gds = bit(word, start - 1);
    (!uses_gds || instruction.name.contains("gws")).then_some(())?;
    let (result, data) = widths(&instruction, op.form != Form::Plain);
    let (result, first, other) = match (op.form, instruction.transfer()) {
        (Form::TwoAddresses(_), _) => (2 * result, data, data),
        (_, Some(Transfer::Atomic { inputs: 2, .. })) => (result, data / 2, data / 2),
        _ => (result, data, 0),
    };
    let address = if instruction.transfer().is_some() { 1 } else { op.sources[0].dwords().into() };
    set_coherence(&mut instruction, false);
    instruction.result = registers(words, second, 24, result, in_accumulators)?;
    instruction.sources[0] = registers(words, second, 0, address, in_accumulators && uses_gds)?;
    instruction.sources[1] = registers(words, second, 8, first, in_accumulators)?;
    instruction.sources[2] = registers(words, second, 16, other, in_accumulators)?;
    instruction.immediate = field(word, 0, 16) as i32;
    Some(instruction)
}

/// Flat, scratch and global.
pub fn flat(words: &mut Words, word: u32) -> Option<Instruction> {
    let is_cdna = words.is_cdna();
    let format =
        *[Format::Flat, Format::Scratch, Format::Global].get(field(word, if is_cdna { 14 } else { 16 }, 2) as usize)?;
    let mut instruction = words.start(format, field(word, 18, 7))?;
    let second = words.next()?;
    let (returns, goes_further) = if is_cdna { (bit(word, 16), bit(word, 25)) } else { (bit(word, 14), bit(word, 13)) };
    let is_lds = instruction.op.form == Form::ToLds || words.target() == Target::Gfx90a && bit(word, 13);
    set_destination(&mut instruction, is_lds)?;
    set_coherence(&mut instruction, returns || goes_further);
    let ((result, data), base) = (widths(&instruction, returns), field(second, 16, 7));
    let has_base = base != if is_cdna { 0x7f } else { 124 };
    let (address_dwords, base_kind) = match (format, words.target()) {
        (Format::Scratch, Target::Gfx1100) => (field(second, 23, 1), Kind::B32),
        (Format::Scratch, Target::Gfx942) => (field(word, 13, 1), Kind::B32),
        (Format::Scratch, Target::Gfx90a) => ((!has_base).into(), Kind::B32),
        (Format::Global, _) if has_base => (1, Kind::U64),
        _ => (2, Kind::None),
    };
    let in_accumulators = is_cdna && bit(second, 23);
    instruction.result = registers(words, second, 24, result, in_accumulators)?;
    instruction.sources[0] = registers(words, second, 0, address_dwords, false)?;
    instruction.sources[1] = registers(words, second, 8, data, in_accumulators)?;
    instruction.sources[2] = words.operand(base, if has_base { base_kind } else { Kind::None })?;
    instruction.immediate = signed_field(word, 0, 13);
    Some(instruction)
}

pub fn buffer(words: &mut Words, word: u32) -> Option<Instruction> {
    let is_cdna = words.is_cdna();
    let mut instruction = words.start(Format::Buffer, field(word, 18, if is_cdna { 7 } else { 8 }))?;
    let reports_misses = |second: &u32| !is_cdna && bit(*second, 21);
    let second = words.next().filter(|second| !reports_misses(second))?;
    if widths(&instruction, false) == (0, 0) {
        return Some(instruction);
    }
    set_destination(&mut instruction, is_cdna && bit(word, 16))?;
    set_coherence(&mut instruction, bit(word, 14) || bit(word, if is_cdna { 15 } else { 13 }));
    let ((result, data), in_accumulators) = (widths(&instruction, bit(word, 14)), is_cdna && bit(second, 23));
    instruction.options = if is_cdna { field(word, 12, 2) } else { field(second, 22, 2) };
    instruction.result = registers(words, second, 8, result, in_accumulators)?;
    instruction.result.is_implicit = data > 0;
    instruction.sources = [
        registers(words, second, 0, instruction.options.count_ones(), false)?,
        registers(words, second, 8, data, in_accumulators)?,
        words.operand(field(second, 16, 5) * 4, Kind::Dwords(4))?,
        words.operand(second >> 24, Kind::B32)?,
    ];
    instruction.immediate = field(word, 0, 12) as i32;
    Some(instruction)
}

/// The data is the result, also in a store. Only gfx11's images are modelled.
pub fn image(words: &mut Words, word: u32) -> Option<Instruction> {
    let mut instruction = words.start(Format::Image, field(word, 18, if words.is_cdna() { 7 } else { 8 }))?;
    let (op, second) = (instruction.op, words.next()?);
    let (has_short_descriptor, has_half_data, reports_misses) =
        (bit(word, 15), bit(word, 17), field(second, 21, 2) != 0);
    (!words.is_cdna() && !has_short_descriptor && !has_half_data && !reports_misses).then_some(())?;
    DIMENSIONS[field(word, 2, 3) as usize]?;
    let dwords = if op.result == Kind::None { field(word, 8, 4).count_ones() } else { op.result.dwords().into() };
    instruction.result = registers(words, second, 8, dwords, false)?;
    instruction.sources[0] = registers(words, second, 0, 1, false)?;
    instruction.sources[2] = words.operand(field(second, 16, 5) * 4, op.sources[2])?;
    instruction.sources[3] = words.operand(field(second, 26, 5) * 4, op.sources[3])?;
    instruction.options = word;
    instruction.immediate = if bit(word, 0) { words.next()? as i32 } else { 0 };
    Some(instruction)
}
