//! Re-executes a trace on this machine's ROCm, and checks what comes back.
//!
//! A supervisor starts one worker process for each recorded process, so that a crash or a hang still ends in a report.

mod calls;
mod controller;
mod experiments;
mod protocol;
mod worker;

pub use controller::report::{Report, Verdict};
pub use experiments::replace::Replacement;
pub use experiments::results::Culprit;
pub use experiments::save::Save;
pub use experiments::setup::{NanSearch, Stop};
pub use experiments::snapshot::{Buffer, Origin, Snapshot, Wanted, snapshot};
pub use experiments::timing::KernelTime;
pub use experiments::{Destination, Experiments, Replay};
pub use protocol::difference::Difference;
pub use protocol::level::Level;
pub use protocol::options::{DeviceMap, Options};
pub use protocol::tolerance::{Float, Tolerance};
pub use worker::gpu::work;
