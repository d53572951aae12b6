//! What the result of an instruction that touches no memory comes from.

use super::registers::{Exact, Registers, Value};
use crate::uses::Shift;
use hiptape_emulator::isa::instruction::{Action, Form, Instruction};
use hiptape_emulator::isa::operand::{Kind, Location, Operand, Rest};

/// How a result is made of its sources, as far as that says when it is zero.
#[derive(Clone, Copy)]
enum Shape {
    /// The first source, unchanged.
    Copy,
    Add,
    Select,
    /// A sum of products, each of these sources.
    Terms(&'static [&'static [usize]]),
}

const SUM: Shape = Shape::Terms(&[&[0], &[1], &[2]]);

/// By how a name starts, after its `s_` or `v_`. The first that fits counts, and any other is a sum.
const SHAPES: [(&[&str], Shape); 9] = [
    (&["mov_b", "movk_", "accvgpr_", "readfirstlane"], Shape::Copy),
    (&["add_u32", "add_i32", "add_co_u32", "add_nc_u32"], Shape::Add),
    (&["cndmask", "cselect", "cmov_b"], Shape::Select),
    (&["mad", "fma", "and_or"], Shape::Terms(&[&[0, 1], &[2]])),
    (&["mul", "and_b", "min"], Shape::Terms(&[&[0, 1]])),
    (&["lshlrev", "lshrrev", "ashrrev"], Shape::Terms(&[&[1]])),
    (&["lshl_add", "lshl_or"], Shape::Terms(&[&[0], &[2]])),
    (&["add_lshl", "alignbit", "perm_b"], Shape::Terms(&[&[0], &[1]])),
    (&["lshl_b", "lshr_b", "ashr_i", "bfe_", "andn2_b", "and_not1_b"], Shape::Terms(&[&[0]])),
];

/// The first two dwords of its result. Only matrix products have more.
pub fn results(instruction: &Instruction, registers: &Registers) -> [Value; 2] {
    let (name, result) = (&instruction.name[2..], &instruction.result);
    if result.dwords == 0 || result.dwords > 2 || instruction.op.form == Form::Matrix {
        return [Value::LOADED; 2];
    }
    let found = SHAPES.iter().find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)));
    let shape = found.map_or(SUM, |(_, shape)| *shape);
    let moves_down = ["shr", "bfe", "brev"].iter().any(|part| name.contains(part));
    let moves_up = name.contains("shl");
    let is_float = result.kind.is_float() || matches!(instruction.op.action, Action::Pair(_));
    [0, 1].map(|dword| {
        let source = |index: usize| match &instruction.sources[index] {
            operand if operand.kind == Kind::Mask => Value::ZERO,
            operand if operand.dwords < 2 && dword == 1 => Value { exact: None, ..registers.dword(operand, 0) },
            operand if operand.dwords > result.dwords || if dword == 0 { moves_down } else { moves_up } => {
                Value { exact: None, ..registers.dword(operand, 0).plus(registers.dword(operand, 1)) }
            }
            operand => registers.dword(operand, dword),
        };
        let mut value = match name {
            "pk_mov_b32" => picked(&instruction.sources[usize::from(dword)], registers),
            _ if is_float => Value { pointers: 0, exact: None, ..combined(shape, instruction, source) },
            _ => combined(shape, instruction, source),
        };
        let has_parts = instruction
            .sources
            .iter()
            .chain([result])
            .any(|it| it.part.is_some() || it.modifiers != Default::default());
        if has_parts && name != "pk_mov_b32" {
            value.exact = None;
        }
        // An address's bits lie in the low half of its high dword.
        let keeps_address = result.part.is_some_and(|part| part.rest == Rest::Kept && part.shift > 0);
        if keeps_address || instruction.shuffle.is_some() || name.starts_with("permlane") {
            value = Value { exact: None, ..value.or(registers.dword(result, dword)) };
        }
        value
    })
}

fn picked(pair: &Operand, registers: &Registers) -> Value {
    registers.dword(pair, pair.modifiers.low_from_high.into())
}

fn combined(shape: Shape, instruction: &Instruction, source: impl Fn(usize) -> Value) -> Value {
    let sources: [Value; 3] = std::array::from_fn(source);
    let pointers = sources.iter().fold(0, |all, source| all | source.pointers);
    match shape {
        // Its constant is signed, and has only 16 bits.
        Shape::Copy if instruction.name.contains("movk") => Value::constant(instruction.immediate as u32),
        Shape::Copy => sources[0],
        Shape::Add => sources[0].plus(sources[1]),
        Shape::Select => {
            let other = if instruction.op.form == Form::Accumulate { 2 } else { 1 };
            let is_offset = |index: usize| {
                matches!(instruction.sources[index].place, Location::Constant(_))
                    && sources[index].exact != Some(Exact::Number(0))
            };
            let either = sources[0].or(sources[other]);
            if is_offset(0) || is_offset(other) {
                Value { shift: either.shift.plus(Shift::CONSTANT), ..either }
            } else {
                either
            }
        }
        Shape::Terms(terms) => {
            let product = |term: &&[usize]| term.iter().map(|&index| sources[index].shift).reduce(Shift::least);
            Value { pointers, shift: terms.iter().filter_map(product).fold(Shift::NONE, Shift::plus), exact: None }
        }
    }
}
