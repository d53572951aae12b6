//! Launches a program with the injected library, and writes what its threads send into a trace.

mod collector;
mod secrets;
mod source;
mod spans;
mod stacks;
mod supervisor;

pub use hiptape_channel::Options;

use anyhow::{Context, Result};
use hiptape_channel::{Calibration, SESSION_VARIABLE, Session};
use hiptape_formats::api::Declarations;
use hiptape_formats::trace::{Header, Outcome};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::SystemTime;
use supervisor::Supervisor;

const INJECTED_LIBRARY: &[u8] = include_bytes!(env!("INJECTED_LIBRARY"));

pub struct Recording {
    pub outcome: Outcome,
    pub calls: u64,
    /// What the trace lacks.
    pub gaps: Vec<String>,
}

/// The command could not be started.
#[derive(Debug)]
pub struct NotStarted(pub std::io::Error);

impl std::fmt::Display for NotStarted {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for NotStarted {}

/// Runs `command` to its end. An error means that it never started, and `output` is untouched: nothing that goes wrong later disturbs it.
/// This process must have one thread.
pub fn record(command: &[OsString], output: File, options: Options) -> Result<Recording> {
    let supervisor = Supervisor::new()?;
    let session = Session::create(options).context("cannot create shared memory")?;
    let (mut library, library_path) = Session::anonymous_file(c"libhiptape.so")?;
    library.write_all(INJECTED_LIBRARY)?;
    let (started, origin) = (SystemTime::now(), hiptape_channel::now());
    let calibration = Calibration::new(session.clock());
    let child = supervisor
        .spawn(injected(command, &library_path, &session))
        .map_err(NotStarted)
        .with_context(|| format!("cannot run {}", command[0].display()))?;
    let ended = OnceLock::new();
    Ok(std::thread::scope(|scope| {
        // The command does not wait for the header.
        let collect =
            || collector::collect(&session, output, &header(command, options, started), (origin, calibration), &ended);
        let collecting = scope.spawn(collect);
        let outcome = *ended.get_or_init(|| supervisor.wait(child));
        session.wake();
        let (calls, gaps) = collecting.join().unwrap_or_else(|_| (0, vec!["the collector failed".into()]));
        Recording { outcome, calls, gaps }
    }))
}

fn header(command: &[OsString], options: Options, started: SystemTime) -> Header {
    Header {
        recorder: env!("CARGO_PKG_VERSION").into(),
        command: secrets::mask(command.iter().map(|word| word.to_string_lossy().into_owned())),
        host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into(),
        started_unix_ns: started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
        light: options.light,
        schema: Declarations::builtin(),
    }
}

fn injected(words: &[OsString], library: &Path, session: &Session) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(SESSION_VARIABLE, session.path());
    // AddressSanitizer refuses to start behind any preloaded library, though this one replaces nothing of its.
    for (variable, ours) in [("LD_PRELOAD", library.as_os_str()), ("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref())]
    {
        let theirs = std::env::var_os(variable).filter(|value| !value.is_empty());
        command.env(variable, theirs.into_iter().chain([ours.into()]).collect::<Vec<_>>().join(":".as_ref()));
    }
    command
}
