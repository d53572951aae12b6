//! The files of a recording. The first is the output. Under `--keep`, each checkpoint begins another, which gets all
//! later calls too, and takes the output's place once it reaches back far enough. So the output is always a whole trace.
//!
//! `set` hands each call to every `window`. `checkpoints` begins windows, and `rotation` ends them.

mod checkpoints;
mod known;
mod rotation;
mod set;
mod successor;
mod window;

pub use set::Windows;
