//! Where an image instruction has its coordinates. Its options are its first word, and its immediate any further registers.

use super::instruction::{Form, Instruction};
use crate::bits::{bit, field};

/// For each dimension code, the axes that are filtered, and whether a layer follows them. The gap is for cubes.
pub const DIMENSIONS: [Option<(usize, bool)>; 8] =
    [Some((1, false)), Some((2, false)), Some((3, false)), None, Some((1, true)), Some((2, true)), None, None];

/// The option that packs two coordinates into each register.
pub const HALF_COORDINATES: u32 = 16;

pub fn dimensions(instruction: &Instruction) -> (usize, bool) {
    DIMENSIONS[field(instruction.options, 2, 3) as usize].expect("the decoder has checked it")
}

/// The registers of the gradients, and those of the coordinates and the level.
pub fn address_registers(instruction: &Instruction) -> [Vec<u16>; 2] {
    let Form::Image { gradient_bits, level } = instruction.op.form else { unreachable!("not an image instruction") };
    let (axes, layered) = dimensions(instruction);
    let mut registers = vec![instruction.sources[0].register()];
    if bit(instruction.options, 0) {
        registers.extend(instruction.immediate.to_le_bytes().map(u16::from));
    }
    let mut registers = registers.iter().copied().chain(registers[registers.len() - 1] + 1..);
    let per_register = 1 + usize::from(bit(instruction.options, HALF_COORDINATES));
    let counts = [
        2 * (axes * gradient_bits).div_ceil(32),
        (axes + usize::from(layered) + usize::from(level)).div_ceil(per_register),
    ];
    counts.map(|count| registers.by_ref().take(count).collect())
}
