//! An opcode's meaning, and a decoded instruction.

use super::lane_loop::LaneFunction;
use super::operand::{Kind, Location, Operand};
use super::shuffle::Shuffle;
use super::transfer::Transfer;
use super::wave::{Outcome, Wave};
use crate::memory::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Sop1,
    Sop2,
    Sopc,
    Sopk,
    Sopp,
    Smem,
    /// VOPC, VOP2, VOP1 and VOP3, by their opcodes in VOP3.
    Vector,
    Vop3p,
    Ds,
    Flat,
    Global,
    Scratch,
    Buffer,
    TypedBuffer,
    Image,
}

pub type ScalarFunction = Box<dyn Fn(u64, u64, u64) -> (u64, bool) + Send + Sync>;
pub type CustomAction = Box<dyn Fn(&mut Wave, &Instruction) -> Outcome + Send + Sync>;

pub enum Action {
    Nothing,
    Scalar(ScalarFunction),
    /// `clamped` is what the clamp bit makes of an integer operation.
    Lanes {
        plain: LaneFunction,
        clamped: Option<LaneFunction>,
    },
    /// The opcode of this name, on each dword of its operands.
    Pair(&'static str),
    Memory(Transfer),
    /// It converts what it moves.
    Image(fn(&mut Wave, &Instruction, &mut Port) -> Outcome),
    Custom(CustomAction),
}

/// How an opcode's operands depart from its format's rule.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    /// The last source is the result's old value.
    Accumulate,
    /// This source is a literal.
    Literal(usize),
    /// A vector instruction with a scalar result.
    ScalarResult,
    /// The op_sel bits are options.
    Permute,
    /// The upper op_sel bits pick the byte that the result goes to.
    ByteResult,
    /// Each source is f32 or f16, as op_sel_hi says. A 16-bit result goes to the given half.
    Mixed {
        high: bool,
    },
    /// The neg bits say which sources are signed, and reach the meaning as its last source.
    Signs,
    /// Whether the result, and whether the source, is an accumulation register.
    Accumulators(bool, bool),
    /// MFMA.
    Matrix,
    /// A DS access to two addresses, whose offsets count in this many elements.
    TwoAddresses(u32),
    /// A DS atomic that gives the old value.
    Returning,
    /// A load whose result goes to LDS.
    ToLds,
    /// What an image instruction has besides coordinates.
    Image {
        gradient_bits: usize,
        level: bool,
    },
}

/// What a reader of the results should know of an opcode.
#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    Computes,
    /// It only picks and places bits.
    Moves,
    /// It may go on elsewhere, or not at once.
    Steers,
    /// Hardware may be off in the last bits.
    Approximates,
    /// It reads a clock, or where the wave runs.
    Varies,
}

pub struct Op {
    pub sources: [Kind; 4],
    pub result: Kind,
    pub sets_flag: bool,
    pub form: Form,
    pub nature: Nature,
    pub action: Action,
}

impl Op {
    pub fn new(action: Action) -> Self {
        let (form, nature) = (Form::Plain, Nature::Computes);
        Self { sources: Default::default(), result: Kind::None, sets_flag: false, form, nature, action }
    }

    pub fn form(&mut self, form: Form) -> &mut Self {
        self.form = form;
        self
    }

    pub fn nature(&mut self, nature: Nature) -> &mut Self {
        self.nature = nature;
        self
    }

    pub fn moves(&mut self) -> &mut Self {
        self.nature(Nature::Moves)
    }

    pub fn operands(&mut self, result: Kind, sources: &[Kind]) -> &mut Self {
        self.result = result;
        self.sources[..sources.len()].copy_from_slice(sources);
        self
    }
}

#[derive(Clone)]
pub struct Instruction {
    pub op: &'static Op,
    /// As its own GPU's assembly has it.
    pub name: &'static str,
    pub format: Format,
    pub words: u8,
    pub result: Operand,
    /// Where a comparison or carry goes.
    pub flag: Operand,
    /// The flag goes to EXEC as well.
    pub sets_exec: bool,
    /// For memory: the address, the data, then a base or more data, and a scalar offset.
    pub sources: [Operand; 4],
    /// An offset, or a control instruction's argument.
    pub immediate: i32,
    pub clamp: bool,
    /// The result is multiplied by 1, 2, 4 or 0.5.
    pub output_modifier: u8,
    /// A memory access that goes past the nearest cache, as atomic and volatile ones do.
    pub is_coherent: bool,
    /// A coherent flat load that no loop can repeat before the next barrier, so that the wave cannot wait with it.
    pub loads_once: bool,
    pub loads_to_lds: bool,
    /// Bits that only one family reads.
    pub options: u32,
    /// DPP: the lanes that the first source is taken from.
    pub shuffle: Option<Box<Shuffle>>,
    /// The other half of a dual-issue instruction.
    pub partner: Option<Box<Instruction>>,
}

impl Instruction {
    pub fn new(op: &'static Op, name: &'static str, format: Format) -> Self {
        let (words, result, flag, sets_exec, sources, immediate, clamp, output_modifier) = Default::default();
        let (is_coherent, loads_once, loads_to_lds, options, shuffle, partner) = Default::default();
        Self {
            op,
            name,
            format,
            words,
            result,
            flag,
            sets_exec,
            sources,
            immediate,
            clamp,
            output_modifier,
            is_coherent,
            loads_once,
            loads_to_lds,
            options,
            shuffle,
            partner,
        }
    }

    pub fn transfer(&self) -> Option<&'static Transfer> {
        if let Action::Memory(transfer) = &self.op.action { Some(transfer) } else { None }
    }

    /// The operands that assembly writes out, in its order, each with its place among the sources.
    pub fn shown_operands(&self) -> impl Iterator<Item = (Option<usize>, &Operand)> {
        let order = if matches!(self.format, Format::Buffer | Format::Smem) { [1, 0, 2, 3] } else { [0, 1, 2, 3] };
        let sources = order.map(|index| (Some(index), &self.sources[index]));
        let all = [(None, &self.result), (None, &self.flag)].into_iter().chain(sources);
        all.filter(|(_, operand)| operand.place != Location::None && !operand.is_implicit)
    }
}

/// Without modifiers.
impl std::fmt::Display for Instruction {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let operands: Vec<_> = self.shown_operands().map(|(_, operand)| format!(" {operand}")).collect();
        write!(f, "{}{}", self.name, operands.join(","))?;
        match (self.transfer().is_some(), self.op.form, self.immediate) {
            (false, ..) | (.., 0) => Ok(()),
            (_, Form::TwoAddresses(_), both) => write!(f, " offset0:{} offset1:{}", both & 255, both >> 8),
            (.., offset) => write!(f, " offset:{offset}"),
        }
    }
}
