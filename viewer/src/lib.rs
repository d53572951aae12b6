//! The terminal viewer, with its index of a trace and its diagrams. Needs no ROCm.

pub mod diagram;
pub mod index;
pub mod ui;
pub mod values;
