//! What happened reaches the trace, however the program or the recording ends.

mod children;
mod endings;
mod failures;
mod limits;

pub use limits::on_a_small_disk;
