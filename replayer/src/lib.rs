//! Re-executes a trace on this machine's ROCm or on its CPU, and checks what comes back.
//!
//! A controller starts one worker process for each recorded process, so that a crash or a hang still ends in a report.

mod calls;
mod controller;
mod experiments;
mod protocol;
mod worker;

pub use controller::attempts::Replay;
pub use controller::report::{Culprit, Hit, KernelTime, NanOrigin, Report, Verdict};
pub use controller::supervisor::OUT_OF_TIME;
pub use experiments::Experiments;
pub use experiments::checkpoint::{Part, contents_before};
pub use experiments::hand_over::{Buffer, Origin};
pub use experiments::nan::plan::NanSearch;
pub use experiments::npy::write as write_npy;
pub use experiments::orders::{Dependence, Race, Reordered};
pub use experiments::output_runs::first_output_that_differs;
pub use experiments::replace::Replacement;
pub use experiments::save::{Destination, Save};
pub use experiments::snapshot::{Snapshot, Wanted, snapshot, variables};
pub use experiments::tour::Tour;
pub use protocol::command::Stop;
pub use protocol::difference::Difference;
pub use protocol::event::Checked;
pub use protocol::level::Level;
pub use protocol::options::{DeviceMap, Options};
pub use protocol::tolerance::{Float, Tolerance};
pub use worker::work;
