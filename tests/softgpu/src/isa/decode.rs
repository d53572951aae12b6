//! From machine words to an `Instruction`: the choice of format, operand numbers, and the scalar formats.

use super::addressing::{LDS_APERTURE, SCRATCH_APERTURE};
use super::instruction::{Format, Instruction, Kind, Location, Operand};
use super::table::{self, Form};
use super::{decode_memory, decode_vector, field, image, signed_field};

pub const NULL: u32 = 124;
pub const LITERAL: u32 = 255;
/// The operand number of v0.
pub const VECTOR: u32 = 256;

/// The words from an instruction's start on.
pub struct Words<'a> {
    all: &'a [u32],
    used: usize,
    /// All of an instruction's operands share one.
    literal: Option<u32>,
}

impl Words<'_> {
    pub fn next(&mut self) -> Option<u32> {
        self.used += 1;
        self.all.get(self.used - 1).copied()
    }

    fn literal(&mut self) -> Option<u32> {
        self.literal = self.literal.or_else(|| self.next());
        self.literal
    }

    /// The operand with this number.
    pub fn operand(&mut self, number: u32, kind: Kind) -> Option<Operand> {
        const FLOATS: [f64; 9] = [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.15915494309189532];
        let place = match number {
            _ if kind.dwords() == 0 => Location::None,
            NULL => Location::None,
            0..128 => Location::Scalar(number as u8),
            128..=192 => Location::Constant((number - 128).into()),
            193..=208 => Location::Constant((192 - i64::from(number)) as u64),
            235 => Location::Constant(LDS_APERTURE),
            237 => Location::Constant(SCRATCH_APERTURE),
            240..=248 => {
                let value = FLOATS[number as usize - 240];
                Location::Constant(match kind {
                    Kind::F16 | Kind::PackedF16 => half::f16::from_f64(value).to_bits().into(),
                    Kind::F64 | Kind::U64 | Kind::I64 => value.to_bits(),
                    _ => (value as f32).to_bits().into(),
                })
            }
            253 => Location::Scc,
            LITERAL => Location::Constant(match (self.literal()?, kind) {
                (literal, Kind::F64) => u64::from(literal) << 32,
                (literal, Kind::I64) => literal as i32 as u64,
                (literal, _) => literal.into(),
            }),
            VECTOR.. => Location::Vector((number - VECTOR) as u8),
            _ => return None,
        };
        Some(Operand::new(place, kind))
    }
}

pub fn start(format: Format, opcode: u32) -> Option<Instruction> {
    Some(Instruction::new(table::find(format, opcode)?, format))
}

/// Makes the last source the result's old value, if the opcode accumulates.
pub fn accumulate(instruction: &mut Instruction) {
    if instruction.op.form == Form::Accumulate {
        let last = instruction.op.sources.iter().rposition(|&kind| kind != Kind::None).unwrap_or(0);
        instruction.sources[last] = instruction.result.implicit();
    }
}

/// None for an instruction, or a use of one, that is not modelled.
pub fn decode(all: &[u32]) -> Option<Instruction> {
    let words = &mut Words { all, used: 0, literal: None };
    let word = words.next()?;
    let mut instruction = match word >> 23 {
        0..0x100 => decode_vector::short(words, word),
        0x17d => scalar(words, word, Format::Sop1, field(word, 8, 8)),
        0x17e => scalar(words, word, Format::Sopc, field(word, 16, 7)),
        0x17f => scalar(words, word, Format::Sopp, field(word, 16, 7)),
        0x160..0x17d => scalar(words, word, Format::Sopk, field(word, 23, 5)),
        0x100..0x160 => scalar(words, word, Format::Sop2, field(word, 23, 7)),
        _ => match word >> 26 {
            0b110010 => decode_vector::dual(words, word),
            0b110011 if field(word, 24, 2) == 0 => decode_vector::packed(words, word),
            0b110101 => decode_vector::long(words, word),
            0b110110 => decode_memory::lds(words, word),
            0b110111 => decode_memory::flat(words, word),
            0b111000 => decode_memory::buffer(words, word),
            0b111100 => image::decode(words, word),
            0b111101 => decode_memory::scalar(words, word),
            _ => None,
        },
    }?;
    instruction.words = words.used as u8;
    Some(instruction)
}

fn scalar(words: &mut Words, word: u32, format: Format, opcode: u32) -> Option<Instruction> {
    let mut instruction = start(format, opcode)?;
    let (op, register) = (instruction.op, field(word, 16, 7));
    instruction.result = words.operand(register, op.result)?;
    instruction.immediate = signed_field(word, 0, 16);
    let encoded =
        op.sources.iter().filter(|&&kind| kind != Kind::None).count() - usize::from(op.form == Form::Accumulate);
    for (index, &kind) in op.sources[..encoded].iter().enumerate() {
        instruction.sources[index] = match (format, kind) {
            (_, Kind::Mask) => Operand::new(Location::Scc, kind).implicit(),
            _ if op.form == Form::Literal(index) => words.operand(LITERAL, kind)?,
            (Format::Sopk, Kind::B16) => Operand::new(Location::Constant(field(word, 0, 16).into()), kind),
            (Format::Sopk, _) => words.operand(register, kind)?,
            _ => words.operand(field(word, 8 * index as u32, 8), kind)?,
        };
    }
    accumulate(&mut instruction);
    Some(instruction)
}
