//! The gfx1100 instruction set, in wave32.
//!
//! Each family adds its opcodes to one table, with their names and meanings. An opcode's operand types are those of
//! the closure that gives its meaning; `decode` and the executors know only formats and types.

mod addressing;
mod control;
mod cross_check;
mod cross_lane;
mod decode;
mod decode_memory;
mod decode_vector;
mod division;
mod float;
mod image;
mod instruction;
mod integer;
mod lanes;
mod llvm;
mod packed;
mod scalar;
mod table;
mod targets;
mod transfer;
mod value;
mod wave;

pub use addressing::{LDS_APERTURE, SCRATCH_APERTURE};
pub use cross_check::cross_check;
pub use decode::decode;
pub use instruction::Instruction;
pub use llvm::describe;
pub use wave::{LANES, Stop, Wave};

/// `width` bits of `word`, from bit `start` up.
pub const fn field(word: u32, start: u32, width: u32) -> u32 {
    word >> start & ((1 << width) - 1)
}

pub const fn signed_field(word: u32, start: u32, width: u32) -> i32 {
    ((word >> start) << (32 - width)) as i32 >> (32 - width)
}

pub const fn bit(word: u32, index: u32) -> bool {
    word >> index & 1 == 1
}
