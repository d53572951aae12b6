//! From machine words to an `Instruction`: the choice of format, and the scalar formats.

mod memory;
mod vector;
mod words;

pub use words::Encoding;

use super::instruction::{Form, Format, Instruction};
use super::operand::{Kind, Location, Operand, SCC};
use crate::bits::{field, signed_field};
use words::{LITERAL, Words, accumulate};

/// For an instruction, or a use of one, that is not modelled, the error is its name if it has one.
pub fn decode(all: &[u32], encoding: Encoding) -> Result<Instruction, Option<&'static str>> {
    let words = &mut Words::new(all, encoding);
    let instruction = words.next().and_then(|word| any(words, word)).ok_or(words.name)?;
    Ok(Instruction { words: words.used as u8, ..instruction })
}

fn any(words: &mut Words, word: u32) -> Option<Instruction> {
    match (word >> 23, word >> 26, words.is_cdna()) {
        (0..0x100, ..) => vector::short(words, word),
        (0x17d, ..) => scalar(words, word, Format::Sop1, field(word, 8, 8)),
        (0x17e, ..) => scalar(words, word, Format::Sopc, field(word, 16, 7)),
        (0x17f, ..) => scalar(words, word, Format::Sopp, field(word, 16, 7)),
        (0x160..0x17d, ..) => scalar(words, word, Format::Sopk, field(word, 23, 5)),
        (0x100..0x160, ..) => scalar(words, word, Format::Sop2, field(word, 23, 7)),
        (0x1a7, _, true) | (0x198, _, false) => vector::packed(words, word),
        (_, 0b110100, true) | (_, 0b110101, false) => vector::long(words, word),
        (_, 0b110010, false) => vector::dual(words, word),
        (_, 0b110000, true) | (_, 0b111101, false) => memory::scalar(words, word),
        (_, 0b110110, _) => memory::lds(words, word),
        (_, 0b110111, _) => memory::flat(words, word),
        (_, 0b111000, _) => memory::buffer(words, word),
        (_, 0b111010, _) => words.start(Format::TypedBuffer, field(word, 15, 4)),
        (_, 0b111100, _) => memory::image(words, word),
        (_, 0b111110, false) | (_, 0b110001, true) => {
            words.name = Some("exp");
            None
        }
        _ => None,
    }
}

fn scalar(words: &mut Words, word: u32, format: Format, opcode: u32) -> Option<Instruction> {
    let mut instruction = words.start(format, opcode)?;
    let (op, register) = (instruction.op, field(word, 16, 7));
    instruction.result = words.operand(register, op.result)?;
    instruction.immediate = signed_field(word, 0, 16);
    let encoded =
        op.sources.iter().filter(|&&kind| kind != Kind::None).count() - usize::from(op.form == Form::Accumulate);
    for (index, &kind) in op.sources[..encoded].iter().enumerate() {
        instruction.sources[index] = match (format, kind) {
            (_, Kind::Mask) => Operand::new(Location::Scalar(SCC), kind).implicit(),
            _ if op.form == Form::Literal(index) => words.operand(LITERAL, kind)?,
            (Format::Sopk, Kind::B16) => Operand::new(Location::Constant(field(word, 0, 16).into()), kind),
            (Format::Sopk, _) => words.operand(register, kind)?,
            _ => words.operand(field(word, 8 * index as u32, 8), kind)?,
        };
    }
    accumulate(&mut instruction);
    Some(instruction)
}
