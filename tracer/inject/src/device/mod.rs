//! Records when work ran on the device, with no added event, and no wait for work. A call that queues work gets a
//! ticket, which HIP carries in each of its commands and hands back with their times.

pub mod activity;
mod correlation;
pub mod handlers;
pub mod progress;
pub mod streams;
mod tag;
pub mod tagging;
pub mod tickets;
pub mod timed_call;
