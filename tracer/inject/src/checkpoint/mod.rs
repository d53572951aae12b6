//! Takes checkpoints, and passes calls by outside the window. `visit` sees each call, `schedule` picks the moment, and
//! `helper` is the thread that waits for the GPU (`drain`) and sends its `memory`.

pub mod bypass;
mod drain;
mod helper;
mod hip;
mod memory;
mod moments;
mod own_calls;
mod pieces;
pub mod schedule;
pub mod visit;
