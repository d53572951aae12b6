//! Gives the viewer its replays. Neither crate knows the other.

use crate::output::{Output, cannot_write};
use crate::replay::WORKER_VERB;
use anyhow::{Context, Result};
use hiptape_formats::capture::{Capture, Request};
use hiptape_formats::ids::Seq;
use hiptape_replayer::{Options, Tour, write_npy};
use hiptape_viewer::values::{Machine, NpyFile, Replay, Replayer};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

pub struct Replays(pub Options);

struct Touring(Tour);

impl Replayer for Replays {
    fn open(&self, trace: &Path, machine: Machine) -> Arc<dyn Replay> {
        let worker = || {
            // A viewer stays open for days, and the file that it was started from may be replaced meanwhile.
            let mut command = Command::new("/proc/self/exe");
            command.arg0("hiptape").arg(WORKER_VERB);
            command
        };
        Arc::new(Touring(Tour::new(trace.into(), Options { cpu: machine == Machine::Cpu, ..self.0.clone() }, worker)))
    }

    fn save(&self, file: &NpyFile, bytes: &mut dyn Read) -> Result<()> {
        let output = Output::create(file.path, file.overwrites, file.trace)?;
        write_npy(output.file(), file.element, file.sides, bytes).with_context(|| cannot_write(file.path))?;
        output.keep()
    }
}

impl Replay for Touring {
    fn capture(&self, request: Request, goes_on: &dyn Fn(Seq) -> bool) -> Option<Capture> {
        self.0.capture(request, goes_on)
    }
}
