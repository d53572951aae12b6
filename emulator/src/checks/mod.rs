//! Watches every access of a launch. docs/checking.md has the rules.

mod bounds;
mod checker;
mod finding;
mod marks;
mod origins;
mod races;
mod regions;
mod twin;
mod watch;

pub use checker::{Checker, Findings, Occasion};
pub use finding::{Effect, Finding, Mistake};
pub use regions::Region;
pub(crate) use watch::{GroupNotes, LaunchCheck, Watch};
