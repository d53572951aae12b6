//! Operation graphs, ranges and compilations.

pub mod stand_in;
