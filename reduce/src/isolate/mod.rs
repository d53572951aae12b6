//! Makes a trace of one launch or library call: the calls that set it up, its memory, the call, and its results.
//! What the memory holds comes from a replay, which is the caller's to run.

mod history;
mod isolated;
mod memory;
mod node;
mod placement;
mod reproducer;
mod script;
mod setup;

pub use isolated::Isolated;
pub use memory::{Location, Portion, Saved};
