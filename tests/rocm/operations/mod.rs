//! Operation graphs, ranges and compilations.

mod compilations;
mod graphs;
mod instances;
mod ranges;
pub mod stand_in;
