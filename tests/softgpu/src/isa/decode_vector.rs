//! The formats of the vector ALU.

use super::cross_lane::Shuffle;
use super::decode::{LITERAL, VECTOR, Words, accumulate, start};
use super::instruction::{Format, Instruction, Kind, Location, Modifiers, Operand};
use super::table::{Action, Form, VOP1, VOP2};
use super::wave::{EXEC, VCC};
use super::{bit, field};

const DPP8: u32 = 233;
const DPP8_FETCH_INACTIVE: u32 = 234;
const DPP16: u32 = 250;
/// The opcode in VOP3 of each dual-issue opcode. The bf16 dot product exists only here, so it has a spare number.
const DUAL: [u32; 19] =
    [299, 301, 300, 264, 259, 260, 261, 263, 385, 257, 272, 271, 258, DUAL_DOT_BF16, 1024, 1024, 293, 280, 283];
pub const DUAL_DOT_BF16: u32 = 1025;

/// Reads the DPP word if the first source asks for one. Gives that source's real number, and DPP16's word.
fn shuffle(words: &mut Words, instruction: &mut Instruction, first: u32) -> Option<(u32, u32)> {
    if !matches!(first, DPP8 | DPP8_FETCH_INACTIVE | DPP16) {
        return Some((first, 0));
    }
    let word = words.next().filter(|_| matches!(instruction.op.action, Action::Lanes { .. }))?;
    let (shuffle, with_signs) = match first {
        DPP16 => (Shuffle::in_rows(word)?, word),
        _ => (Shuffle::in_eights(word, first == DPP8_FETCH_INACTIVE), 0),
    };
    instruction.shuffle = Some(Box::new(shuffle));
    Some((VECTOR + field(word, 0, 8), with_signs))
}

fn set_signs(operand: &mut Operand, absolute: bool, negate: bool) {
    let sign = if operand.kind.is_half() { 1 << 15 } else { 1 << 31 };
    operand.modifiers.clear = sign * u32::from(absolute);
    operand.modifiers.flip = sign * u32::from(negate);
}

/// In the short formats, the top bit of a 16-bit operand's register picks the half.
fn short_operand(words: &mut Words, number: u32, kind: Kind) -> Option<Operand> {
    let high = kind.is_half() && number >= VECTOR + 128;
    let mut operand = words.operand(number - 128 * u32::from(high), kind)?;
    operand.modifiers.low_from_high = high;
    Some(operand)
}

fn flag(words: &mut Words, instruction: &Instruction, number: u32) -> Option<Operand> {
    match (instruction.op.sets_flag, instruction.op.form) {
        (false, _) => Some(Operand::default()),
        (true, Form::SetExec) => Some(Operand::new(Location::Scalar(EXEC), Kind::Mask).implicit()),
        (true, _) => words.operand(number, Kind::Mask),
    }
}

fn result_number(instruction: &Instruction, register: u32) -> u32 {
    if instruction.op.form == Form::ScalarResult { register } else { VECTOR + register }
}

/// The operands of a short format, or of one half of a dual-issue instruction.
fn short_operands(
    words: &mut Words,
    instruction: &mut Instruction,
    result: u32,
    first: u32,
    second: u32,
) -> Option<()> {
    let op = instruction.op;
    let numbers = match op.form {
        Form::Literal(1) => [first, LITERAL, VECTOR + second],
        Form::Literal(_) => [first, VECTOR + second, LITERAL],
        _ => [first, VECTOR + second, VCC.into()],
    };
    for (index, number) in numbers.into_iter().enumerate() {
        instruction.sources[index] = short_operand(words, number, op.sources[index])?;
    }
    instruction.result = short_operand(words, result_number(instruction, result), op.result)?;
    instruction.flag = flag(words, instruction, VCC.into())?;
    accumulate(instruction);
    Some(())
}

/// VOP1, VOP2 and VOPC.
pub fn short(words: &mut Words, word: u32) -> Option<Instruction> {
    let opcode = match word >> 25 {
        0x3f => VOP1 + Some(field(word, 9, 8)).filter(|&opcode| opcode < 128)?,
        0x3e => field(word, 17, 8),
        opcode => VOP2 + opcode,
    };
    let mut instruction = start(Format::Vector, opcode)?;
    let (first, signs) = shuffle(words, &mut instruction, field(word, 0, 9))?;
    short_operands(words, &mut instruction, field(word, 17, 8), first, field(word, 9, 8))?;
    set_signs(&mut instruction.sources[0], bit(signs, 21), bit(signs, 20));
    set_signs(&mut instruction.sources[1], bit(signs, 23), bit(signs, 22));
    Some(instruction)
}

/// VOPD.
pub fn dual(words: &mut Words, word: u32) -> Option<Instruction> {
    let second_word = words.next()?;
    let mut half = |opcode: u32, sources: u32, result: u32| {
        let mut half = start(Format::Vector, *DUAL.get(opcode as usize)?)?;
        short_operands(words, &mut half, result, field(sources, 0, 9), field(sources, 9, 8))?;
        half.sources[2].implicit |= half.sources[2].kind == Kind::Mask;
        Some(half)
    };
    let result = second_word >> 24;
    let x = half(field(word, 22, 4), word, result)?;
    let y = half(field(word, 17, 5), second_word, field(second_word, 17, 7) << 1 | !result & 1)?;
    Some(Instruction { partner: Some(Box::new(y)), ..x })
}

/// Reads the second word of VOP3 or VOP3P and any DPP word. Gives the former, and the sources' numbers.
fn long_sources(words: &mut Words, instruction: &mut Instruction) -> Option<(u32, [u32; 3])> {
    let word = words.next()?;
    let (first, _) = shuffle(words, instruction, field(word, 0, 9))?;
    Some((word, [first, field(word, 9, 9), field(word, 18, 9)]))
}

/// VOP3 and VOP3SD.
pub fn long(words: &mut Words, word: u32) -> Option<Instruction> {
    let mut instruction = start(Format::Vector, field(word, 16, 10))?;
    let op = instruction.op;
    let (second_word, numbers) = long_sources(words, &mut instruction)?;
    // With two results, the flag's register takes the place of abs and op_sel.
    let two_results = op.sets_flag && op.result != Kind::None;
    let (absolute, op_sel) = if two_results { (0, 0) } else { (field(word, 8, 3), field(word, 11, 4)) };
    for (index, number) in (0..).zip(numbers) {
        let mut source = words.operand(number, op.sources[index as usize])?;
        source.modifiers.low_from_high = source.kind.is_half() && bit(op_sel, index);
        set_signs(&mut source, bit(absolute, index), bit(second_word, 29 + index));
        instruction.sources[index as usize] = source;
    }
    instruction.sources[3] = Operand::new(Location::Scalar(VCC), op.sources[3]).implicit();
    instruction.result = words.operand(result_number(&instruction, field(word, 0, 8)), op.result)?;
    instruction.result.modifiers.low_from_high = op.result.is_half() && bit(op_sel, 3);
    instruction.flag = flag(words, &instruction, field(word, if two_results { 8 } else { 0 }, 7))?;
    instruction.clamp = bit(word, 15);
    instruction.output_modifier = field(second_word, 27, 2) as u8;
    instruction.options = if op.form == Form::Permute { op_sel } else { 0 };
    accumulate(&mut instruction);
    Some(instruction)
}

/// VOP3P.
pub fn packed(words: &mut Words, word: u32) -> Option<Instruction> {
    let mut instruction = start(Format::Vop3p, field(word, 16, 7))?;
    let op = instruction.op;
    let (second_word, numbers) = long_sources(words, &mut instruction)?;
    let (op_sel, op_sel_hi) = (field(word, 11, 3), field(second_word, 27, 2) | field(word, 14, 1) << 2);
    let (negate, negate_hi) = (second_word >> 29, field(word, 8, 3));
    for (index, number) in (0..).zip(numbers) {
        let [low_from_high, selects_high, negate, negate_hi] =
            [op_sel, op_sel_hi, negate, negate_hi].map(|bits| bit(bits, index));
        let is_mixed = matches!(op.form, Form::Mixed { .. });
        let kind = if is_mixed && selects_high { Kind::F16 } else { op.sources[index as usize] };
        let mut source = words.operand(number, kind)?;
        match kind {
            Kind::F16 | Kind::F32 => {
                source.modifiers.low_from_high = low_from_high && kind == Kind::F16;
                set_signs(&mut source, negate_hi, negate);
            }
            Kind::B32 | Kind::PackedF16 if op.form != Form::Signs => {
                let flip = u32::from(negate) << 15 | u32::from(negate_hi) << 31;
                source.modifiers = Modifiers { low_from_high, high_from_low: !selects_high, clear: 0, flip };
            }
            _ => {}
        }
        instruction.sources[index as usize] = source;
    }
    instruction.sources[3] = Operand::new(Location::Constant(negate.into()), op.sources[3]).implicit();
    instruction.result = words.operand(VECTOR + field(word, 0, 8), op.result)?;
    instruction.result.modifiers.low_from_high = op.form == Form::Mixed { high: true };
    instruction.clamp = bit(word, 15);
    instruction.options = op_sel | negate << 3 | negate_hi << 6;
    Some(instruction)
}
