//! What a worker is to replay, and how.

use super::conditions::Conditions;
use super::level::Called;
use super::options::Options;
use hiptape_formats::ids::ProcessId;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    #[serde(with = "crate::protocol::any_path")]
    pub trace: PathBuf,
    pub options: Options,
    pub process: ProcessId,
    /// This worker's place on the board, and how many take their turns together.
    pub worker: usize,
    pub workers: usize,
    /// A folder in which they can reach each other, if there are several.
    pub sockets: Option<OsString>,
    pub conditions: Conditions,
    pub called: Called,
    /// Where the recorded code does not fit, the libraries that made it may be called instead.
    pub may_call_libraries: bool,
    /// Go on even if a recorded address is taken.
    pub is_last_layout: bool,
}
