//! What the tests of several crates share: traces written by script, and the text that a trace gives.

pub mod generated;
pub mod printed;
pub mod ranks;
pub mod script;
pub mod timed;
pub mod tmux;
pub mod traces;
