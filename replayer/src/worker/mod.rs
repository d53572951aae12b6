//! The process that replays one recorded process.

pub mod compare;
pub mod gpu;
pub mod reporter;
