//! Makes a trace smaller, or safer to send.

mod calls;
pub mod from;
pub mod isolate;
pub mod only;
pub mod shorten;
pub mod shrink;
pub mod strip;
mod subset;
