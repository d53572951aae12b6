//! Reads an instruction's words, and turns its numbers into opcodes and operands.

use crate::isa::addressing::{LDS_APERTURE, SCRATCH_APERTURE};
use crate::isa::instruction::{Form, Format, Instruction};
use crate::isa::number::Half;
use crate::isa::opcodes;
use crate::isa::operand::{ACCUMULATORS, Kind, Location, M0, Operand, SCC};
use crate::target::Target;

pub const LITERAL: u32 = 255;
/// The operand number of v0.
pub const VECTOR: u32 = 256;

#[derive(Clone, Copy)]
pub struct Encoding {
    pub target: Target,
    pub is_wave64: bool,
}

/// The words from an instruction's start on.
pub struct Words<'a> {
    all: &'a [u32],
    pub used: usize,
    encoding: Encoding,
    /// All of an instruction's operands share one.
    literal: Option<u32>,
    /// That of the opcode, once it is known.
    pub name: Option<&'static str>,
}

impl<'a> Words<'a> {
    pub fn new(all: &'a [u32], encoding: Encoding) -> Self {
        Self { all, used: 0, encoding, literal: None, name: None }
    }

    pub fn target(&self) -> Target {
        self.encoding.target
    }

    pub fn is_cdna(&self) -> bool {
        self.target().is_cdna()
    }

    pub fn next(&mut self) -> Option<u32> {
        self.used += 1;
        self.all.get(self.used - 1).copied()
    }

    pub fn start(&mut self, format: Format, opcode: u32) -> Option<Instruction> {
        let opcode = opcodes::of(self.target()).get(&(format, opcode))?;
        self.name = Some(&opcode.name);
        Some(Instruction::new(opcode.meaning()?, &opcode.name, format))
    }

    fn literal(&mut self) -> Option<u32> {
        self.literal = self.literal.or_else(|| self.next());
        self.literal
    }

    /// The operand with this number. The accumulation registers follow the vector ones.
    pub fn operand(&mut self, number: u32, kind: Kind) -> Option<Operand> {
        const FLOATS: [f64; 9] = [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.15915494309189532];
        let place = match number {
            _ if kind.dwords() == 0 => Location::None,
            124 if self.is_cdna() => Location::Scalar(M0),
            125 if self.is_cdna() => return None,
            124 => Location::None,
            0..128 => Location::Scalar(number as u8),
            128..=192 => Location::Constant((number - 128).into()),
            193..=208 => Location::Constant((192 - i64::from(number)) as u64),
            235 => Location::Constant(LDS_APERTURE),
            237 => Location::Constant(SCRATCH_APERTURE),
            240..=248 => {
                let value = FLOATS[number as usize - 240];
                Location::Constant(match kind {
                    Kind::F16 | Kind::PackedF16 => Half::from_f64(value).0.into(),
                    Kind::F64 | Kind::U64 | Kind::I64 => value.to_bits(),
                    _ => (value as f32).to_bits().into(),
                })
            }
            253 => return Some(Operand { dwords: 1, ..Operand::new(Location::Scalar(SCC), kind) }),
            LITERAL => Location::Constant(match (self.literal()?, kind) {
                (literal, Kind::F64) => u64::from(literal) << 32,
                (literal, Kind::I64) => literal as i32 as u64,
                (literal, _) => literal.into(),
            }),
            VECTOR.. => Location::Vector((number - VECTOR) as u16),
            _ => return None,
        };
        let is_wide_mask = kind == Kind::Mask && self.encoding.is_wave64;
        Some(Operand { dwords: kind.dwords() + u8::from(is_wide_mask), ..Operand::new(place, kind) })
    }
}

/// The number of the accumulation register in place of a vector one.
pub fn accumulator_if(is_accumulator: bool, number: u32) -> u32 {
    number + if is_accumulator && number >= VECTOR { ACCUMULATORS.into() } else { 0 }
}

/// Makes the last source the result's old value, if the opcode accumulates.
pub fn accumulate(instruction: &mut Instruction) {
    if instruction.op.form == Form::Accumulate {
        let last = instruction.op.sources.iter().rposition(|&kind| kind != Kind::None).unwrap_or(0);
        let kind = instruction.op.sources[last];
        let part = instruction.result.part.filter(|_| kind.is_half());
        instruction.sources[last] = Operand { kind, part, ..instruction.result.implicit() };
    }
}
