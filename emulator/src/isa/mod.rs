//! The instruction sets of gfx90a, gfx942 and gfx1100.
//!
//! `opcodes` gives each GPU's numbers a name, and `meanings` each name its meaning, for all of them. `decode` and the
//! executors know only formats and types.

pub mod access;
pub mod addressing;
pub mod block;
mod buffer;
pub mod decode;
pub mod image;
pub mod instruction;
mod lane_loop;
mod lanes;
pub(crate) mod meanings;
pub mod number;
pub mod opcodes;
pub mod operand;
mod shuffle;
pub mod step;
mod table;
pub mod transfer;
mod value;
pub mod wave;
