//! Drops calls and graph nodes from a trace, with the buffers and the code that only they use, while a judge still sees
//! the same failure in it.
//!
//! `pieces` cuts the trace up, and `suppliers` says which earlier pieces each needs. `search` chooses some, and
//! `selection` writes those out.

mod pieces;
mod search;
mod selection;
mod suppliers;

pub use search::{Goal, Judge, shrink};
