//! What happened reaches the trace, however the program or the recording ends.

mod children;
mod endings;
mod failures;
mod limits;
