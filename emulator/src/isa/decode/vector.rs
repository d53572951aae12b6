//! The formats of the vector ALU.

use super::words::{LITERAL, VECTOR, Words, accumulate, accumulator_if};
use crate::bits::{bit, field};
use crate::isa::instruction::{Action, Form, Format, Instruction};
use crate::isa::meanings;
use crate::isa::operand::{Kind, Location, Modifiers, Operand, Part, Rest, VCC};
use crate::isa::shuffle::Shuffle;

/// What can stand for the first source, and says that one more word follows.
const DPP8: u32 = 233;
const DPP8_FETCH_INACTIVE: u32 = 234;
const SDWA: u32 = 249;
const DPP16: u32 = 250;
/// Where the short formats start among VOP3's opcodes. VOP1 has 128.
const VOP2: u32 = 256;

fn vop1(words: &Words) -> u32 {
    if words.is_cdna() { 320 } else { 384 }
}

/// By their dual-issue opcodes.
const DUAL: [&str; 19] = [
    "v_fmac_f32",
    "v_fmaak_f32",
    "v_fmamk_f32",
    "v_mul_f32",
    "v_add_f32",
    "v_sub_f32",
    "v_subrev_f32",
    "v_mul_dx9_zero_f32",
    "v_mov_b32",
    "v_cndmask_b32",
    "v_max_f32",
    "v_min_f32",
    "v_dot2acc_f32_f16",
    "v_dot2acc_f32_bf16",
    "",
    "",
    "v_add_nc_u32",
    "v_lshlrev_b32",
    "v_and_b32",
];

/// Reads the DPP word if the first source asks for one. Gives that source's real number, and DPP16's word.
fn shuffle(words: &mut Words, instruction: &mut Instruction, first: u32) -> Option<(u32, u32)> {
    if first != DPP16 && (words.is_cdna() || !matches!(first, DPP8 | DPP8_FETCH_INACTIVE)) {
        return Some((first, 0));
    }
    let word = words.next().filter(|_| matches!(instruction.op.action, Action::Lanes { .. }))?;
    let (shuffle, with_signs) = match first {
        DPP16 => (Shuffle::in_rows(word, words.is_cdna())?, word),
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

/// In gfx11's short formats, the top bit of a 16-bit operand's register picks the half.
fn short_operand(words: &mut Words, number: u32, kind: Kind) -> Option<Operand> {
    let has_half = kind.is_half() && !words.is_cdna();
    let is_high = has_half && number >= VECTOR + 128;
    let operand = words.operand(number - 128 * u32::from(is_high), kind)?;
    Some(Operand { part: has_half.then(|| Part::half(is_high)), ..operand })
}

/// On gfx11, a comparison that sets EXEC sets nothing else.
fn set_flag(words: &mut Words, instruction: &mut Instruction, number: u32) -> Option<()> {
    instruction.sets_exec = instruction.name.starts_with("v_cmpx");
    if instruction.op.sets_flag && (words.is_cdna() || !instruction.sets_exec) {
        instruction.flag = words.operand(number, Kind::Mask)?;
    }
    Some(())
}

/// The numbers of the result, from its field, and of the first source.
fn numbers(instruction: &Instruction, result: u32, first: u32) -> [u32; 2] {
    match instruction.op.form {
        Form::ScalarResult => [result, first],
        Form::Accumulators(to, from) => [accumulator_if(to, VECTOR + result), accumulator_if(from, first)],
        _ => [VECTOR + result, first],
    }
}

/// The operands of a short format, or of one half of a dual-issue instruction.
fn short_operands(
    words: &mut Words,
    instruction: &mut Instruction,
    result: u32,
    [first, second]: [u32; 2],
) -> Option<()> {
    let (op, [result, first]) = (instruction.op, numbers(instruction, result, first));
    let sources = match op.form {
        Form::Literal(1) => [first, LITERAL, second],
        Form::Literal(_) => [first, second, LITERAL],
        _ => [first, second, VCC.into()],
    };
    for (index, number) in sources.into_iter().enumerate() {
        instruction.sources[index] = short_operand(words, number, op.sources[index])?;
    }
    instruction.result = short_operand(words, result, op.result)?;
    keep_other_half(words, instruction, true, false);
    set_flag(words, instruction, VCC.into())?;
    accumulate(instruction);
    Some(())
}

/// On the Instinct GPUs, the older 16-bit instructions clear the high half of their result's register.
fn keep_other_half(words: &Words, instruction: &mut Instruction, has_short_form: bool, is_high: bool) {
    let is_older = has_short_form && instruction.op.form == Form::Plain || instruction.name.contains("_legacy");
    if instruction.op.result.is_half() && !(words.is_cdna() && is_older) {
        instruction.result.part.get_or_insert(Part::half(is_high));
    }
}

/// VOP1, VOP2 and VOPC.
pub fn short(words: &mut Words, word: u32) -> Option<Instruction> {
    let opcode = match word >> 25 {
        0x3f => vop1(words) + Some(field(word, 9, 8)).filter(|&opcode| opcode < 128)?,
        0x3e => field(word, 17, 8),
        opcode => VOP2 + opcode,
    };
    let mut instruction = words.start(Format::Vector, opcode)?;
    let (result, first, second) = (field(word, 17, 8), field(word, 0, 9), field(word, 9, 8));
    if first == SDWA && words.is_cdna() {
        return with_parts(words, instruction, result, second);
    }
    let (first, signs) = shuffle(words, &mut instruction, first)?;
    short_operands(words, &mut instruction, result, [first, VECTOR + second])?;
    set_signs(&mut instruction.sources[0], bit(signs, 21), bit(signs, 20));
    set_signs(&mut instruction.sources[1], bit(signs, 23), bit(signs, 22));
    Some(instruction)
}

/// SDWA, which takes a byte or a half of each operand.
fn with_parts(words: &mut Words, mut instruction: Instruction, result: u32, second: u32) -> Option<Instruction> {
    let word = words.next().filter(|_| matches!(instruction.op.action, Action::Lanes { .. }))?;
    let part = |selector: u32, rest: Rest| match selector as u8 {
        byte @ 0..4 => Some(Some(Part { shift: 8 * byte, width: 8, rest })),
        half @ 4..6 => Some(Some(Part { shift: 16 * (half - 4), width: 16, rest })),
        6 => Some(None),
        _ => None,
    };
    let number = |register: u32, is_scalar: bool| if is_scalar { register } else { VECTOR + register };
    let sources = [number(field(word, 0, 8), bit(word, 23)), number(second, bit(word, 31))];
    short_operands(words, &mut instruction, result, sources)?;
    for (source, start) in instruction.sources.iter_mut().zip([16, 24]).filter(|(source, _)| source.dwords > 0) {
        source.part = part(field(word, start, 3), if bit(word, start + 3) { Rest::Sign } else { Rest::Zero })?;
        set_signs(source, bit(word, start + 5), bit(word, start + 4));
    }
    if instruction.op.result == Kind::None {
        set_flag(words, &mut instruction, if bit(word, 15) { field(word, 8, 7) } else { VCC.into() })?;
    } else {
        let rest = *[Rest::Zero, Rest::Sign, Rest::Kept].get(field(word, 11, 2) as usize)?;
        // The conversions of 8-bit floats give whole registers, whatever that field holds.
        let is_whole = instruction.name.ends_with("8");
        instruction.result.part = if is_whole { None } else { part(field(word, 8, 3), rest)? };
        (instruction.clamp, instruction.output_modifier) = (bit(word, 13), field(word, 14, 2) as u8);
    }
    Some(instruction)
}

/// VOPD.
pub fn dual(words: &mut Words, word: u32) -> Option<Instruction> {
    let second_word = words.next()?;
    let mut half = |opcode: u32, sources: u32, result: u32| {
        let name = DUAL.get(opcode as usize)?;
        let mut half = Instruction::new(meanings::named(name)?, name, Format::Vector);
        short_operands(words, &mut half, result, [field(sources, 0, 9), VECTOR + field(sources, 9, 8)])?;
        half.sources[2].is_implicit |= half.sources[2].kind == Kind::Mask;
        Some(half)
    };
    let result = second_word >> 24;
    let x = half(field(word, 22, 4), word, result)?;
    let y = half(field(word, 17, 5), second_word, field(second_word, 17, 7) << 1 | !result & 1)?;
    Some(Instruction { partner: Some(Box::new(y)), ..x })
}

/// Reads the second word of VOP3 or VOP3P and any DPP word. Gives the former, the result's number and the sources'.
fn long_numbers(words: &mut Words, instruction: &mut Instruction, first_word: u32) -> Option<(u32, u32, [u32; 3])> {
    let word = words.next()?;
    let first = field(word, 0, 9);
    let first = if words.is_cdna() { first } else { shuffle(words, instruction, first)?.0 };
    let [result, first] = numbers(instruction, field(first_word, 0, 8), first);
    Some((word, result, [first, field(word, 9, 9), field(word, 18, 9)]))
}

/// VOP3 and VOP3SD.
pub fn long(words: &mut Words, word: u32) -> Option<Instruction> {
    let opcode = field(word, 16, 10);
    let mut instruction = words.start(Format::Vector, opcode)?;
    let op = instruction.op;
    let (second_word, result, sources) = long_numbers(words, &mut instruction, word)?;
    // With two results, the flag's register takes the place of abs and op_sel.
    let two_results = op.sets_flag && op.result != Kind::None;
    let (absolute, op_sel) = if two_results { (0, 0) } else { (field(word, 8, 3), field(word, 11, 4)) };
    for (index, number) in (0..).zip(sources) {
        let mut source = words.operand(number, op.sources[index as usize])?;
        source.part = source.kind.is_half().then(|| Part::half(bit(op_sel, index)));
        set_signs(&mut source, bit(absolute, index), bit(second_word, 29 + index));
        instruction.sources[index as usize] = source;
    }
    instruction.sources[3] = words.operand(VCC.into(), op.sources[3])?.implicit();
    instruction.result = words.operand(result, op.result)?;
    keep_other_half(words, &mut instruction, opcode < vop1(words) + 128, bit(op_sel, 3));
    set_flag(words, &mut instruction, field(word, if two_results { 8 } else { 0 }, 7))?;
    (instruction.clamp, instruction.output_modifier) = (bit(word, 15), field(second_word, 27, 2) as u8);
    match op.form {
        Form::Permute => instruction.options = op_sel,
        Form::ByteResult => {
            instruction.result.part = Some(Part { shift: 8 * (op_sel >> 2) as u8, width: 8, rest: Rest::Kept })
        }
        _ => accumulate(&mut instruction),
    }
    Some(instruction)
}

/// VOP3P.
pub fn packed(words: &mut Words, word: u32) -> Option<Instruction> {
    let mut instruction = words.start(Format::Vop3p, field(word, 16, 7))?;
    let op = instruction.op;
    let (second_word, result, sources) = long_numbers(words, &mut instruction, word)?;
    if op.form == Form::Matrix {
        return matrix(words, instruction, [word, second_word], result, sources);
    }
    let (op_sel, op_sel_hi) = (field(word, 11, 3), field(second_word, 27, 2) | field(word, 14, 1) << 2);
    let (negate, negate_hi) = (second_word >> 29, field(word, 8, 3));
    let is_mixed = matches!(op.form, Form::Mixed { .. });
    // A dot product's sum is one number, and so are the elements of a word that has more than two.
    let is_whole = |index: u32| {
        index == 2 && instruction.name.contains("dot")
            || ["dot4", "dot8"].iter().any(|it| instruction.name.contains(it))
    };
    for (index, number) in (0..).zip(sources) {
        let [low_from_high, selects_high, negate, negate_hi] =
            [op_sel, op_sel_hi, negate, negate_hi].map(|bits| bit(bits, index));
        let kind = if is_mixed && selects_high { Kind::F16 } else { op.sources[index as usize] };
        let mut source = words.operand(number, kind)?;
        match kind {
            Kind::F16 | Kind::F32 => {
                source.part = (kind == Kind::F16).then(|| Part::half(low_from_high));
                set_signs(&mut source, negate_hi, negate);
            }
            _ if is_whole(index)
                || matches!(op.form, Form::Accumulators(..))
                || matches!(op.action, Action::Custom(_)) => {}
            Kind::B32 | Kind::PackedF16 | Kind::Dwords(2) => {
                let flip = u32::from(negate) << 15 | u32::from(negate_hi) << 31;
                source.modifiers = Modifiers { low_from_high, high_from_low: !selects_high, clear: 0, flip };
            }
            _ => {}
        }
        instruction.sources[index as usize] = source;
    }
    instruction.sources[3] = Operand::new(Location::Constant(negate.into()), op.sources[3]).implicit();
    instruction.result = words.operand(result, op.result)?;
    keep_other_half(words, &mut instruction, false, op.form == Form::Mixed { high: true });
    instruction.clamp = bit(word, 15);
    instruction.options = op_sel | negate << 3 | negate_hi << 6;
    Some(instruction)
}

fn matrix(
    words: &mut Words,
    mut instruction: Instruction,
    [word, second]: [u32; 2],
    result: u32,
    sources: [u32; 3],
) -> Option<Instruction> {
    let (op, in_accumulators) = (instruction.op, [bit(second, 27), bit(second, 28), bit(word, 15)]);
    for (index, number) in sources.into_iter().enumerate() {
        // A constant stands for each of the sums.
        let is_wide_constant = number < VECTOR && instruction.name.starts_with("v_mfma_f64");
        let kind = if is_wide_constant { Kind::F64 } else { op.sources[index] };
        instruction.sources[index] = words.operand(accumulator_if(in_accumulators[index], number), kind)?;
    }
    instruction.result = words.operand(accumulator_if(in_accumulators[2], result), op.result)?;
    instruction.options = field(word, 8, 3) | field(word, 11, 4) << 4 | second >> 29 << 8;
    Some(instruction)
}
