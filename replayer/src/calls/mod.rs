//! Reads one recorded process for a replay: the order of its calls, and what they hand to kernels. Runs nothing.

pub mod clues;
pub mod collectives;
pub mod handed;
pub mod lookup;
pub mod ownership;
pub mod schedule;
mod tensors;
pub mod types;

/// No more bytes of host memory than this may be a flag, which the CPU or a kernel polls.
pub const LARGEST_FLAG: u64 = 32;
