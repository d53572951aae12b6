//! Goes from a recorded failure to its cause, and to a small trace that shows it. docs/triage.md says how.
//!
//! Each of the `methods` is one way to look at a trace, and gives `lead`s. An `investigation` tries those that the
//! symptom calls for, `ranking` chooses the cause among the leads, and `reproducer` shrinks the trace while the same method
//! still finds it. `summary` and `markdown` say what came of it.

mod flow;
mod investigation;
mod isolation;
mod judge;
mod kinds;
mod lab;
mod lead;
pub mod markdown;
mod methods;
mod ranking;
pub mod reproducer;
pub mod summary;
mod survey;
mod symptom;

pub use investigation::{Triage, investigate};
pub use lab::{Lab, Watcher};
