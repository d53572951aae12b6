//! `--find-nan`: finds the kernel that made a NaN, by following each from buffer to buffer.

pub mod hunt;
mod inputs;
mod lineage;
pub mod numbers;
pub mod plan;
mod wording;
