//! The values that a launch's arguments lead to: which buffers those are, how to read them, and what they add up to.
//! The bytes come from a replay, which is someone else's to run.

pub mod array;
pub mod buffers;
pub mod form;
pub mod launches;
pub mod summary;

use anyhow::Result;
use hiptape_formats::api::Element;
use hiptape_formats::capture::{Capture, Request};
use hiptape_formats::ids::Seq;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    Gpu,
    Cpu,
}

/// What the viewer cannot do by itself.
pub trait Replayer: Send + Sync {
    /// Runs nothing yet.
    fn open(&self, trace: &Path, machine: Machine) -> Arc<dyn Replay>;

    /// Writes a file for NumPy.
    fn save(&self, file: &NpyFile, bytes: &mut dyn Read) -> Result<()>;
}

/// Dropping it ends what it has started.
pub trait Replay: Send + Sync {
    /// Blocks until it has the bytes, or until `goes_on`, which is told the call that was reached, returns false.
    fn capture(&self, request: Request, goes_on: &dyn Fn(Seq) -> bool) -> Option<Capture>;
}

pub struct NpyFile<'a> {
    pub path: &'a Path,
    pub overwrites: bool,
    /// The one file that is never overwritten.
    pub trace: &'a Path,
    pub element: Element,
    pub sides: &'a [u64],
}
