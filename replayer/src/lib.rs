//! Re-executes a trace on this machine's ROCm, and checks what comes back.
//!
//! A supervisor starts one worker process for each recorded process, so that a crash or a hang still ends in a report.

mod any_path;
mod arguments;
mod attempts;
mod board;
mod code;
mod compare;
mod conditions;
mod confinement;
mod diagnosis;
mod ending;
mod engine;
mod experiments;
mod explain;
mod failure;
mod fault;
mod fences;
mod flow;
mod handles;
mod host_bytes;
mod host_functions;
mod hsa;
mod library;
mod memory;
mod options;
mod outputs;
mod plan;
mod preflight;
mod report;
mod runtime;
mod schedule;
mod sharing;
mod status;
mod supervisor;
mod survey;
mod threads;
mod tolerance;
mod verdict;
mod worker;

pub use experiments::{
    Buffer, Culprit, Destination, Experiments, KernelTime, NanSearch, Origin, Replacement, Replay, Save, Snapshot,
    Stop, Wanted, snapshot,
};
pub use library::Level;
pub use options::{DeviceMap, Options};
pub use report::{Difference, Report, Verdict};
pub use tolerance::{Float, Tolerance};
pub use worker::work;
