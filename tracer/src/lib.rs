//! Launches a program with the injected library, and writes what its threads send into a trace.

mod collector;
mod control;
mod endings;
mod policy;
mod preload;
mod processes;
mod sink;
mod source;
mod spacing;
mod spans;
mod stacks;
mod supervisor;
mod trace_file;
mod unrecorded;
mod windows;
mod write_behind;

pub use bytesize::ByteSize;
pub use control::{Control, Request};
pub use hiptape_channel::{MAX_RANGE_NAME, Moment, Options, Plan};
pub use supervisor::Interrupted;
pub use trace_file::Limits;

use anyhow::{Context, Result};
use collector::Collected;
use control::Mailbox;
use hiptape_channel::{Allowance, Calibration, Session};
use hiptape_formats::api::Declarations;
use hiptape_formats::machine::host_name;
use hiptape_formats::secrets::Masker;
use hiptape_formats::trace::{Header, Outcome};
use preload::InjectedLibrary;
use std::ffi::OsString;
use std::fs::File;
use std::sync::{OnceLock, mpsc};
use std::time::SystemTime;
use supervisor::Supervisor;

pub struct Recording {
    pub outcome: Outcome,
    pub interrupted: Option<Interrupted>,
    pub calls: u64,
    /// Whether the user has been told of something that the trace lacks.
    pub has_warned: bool,
    /// Why the recording stopped before the command did.
    pub stopped: Option<String>,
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

/// Runs `command` to its end. An error means that it never started, and `output` is untouched: nothing that goes wrong
/// later disturbs it. `say` gets each thing that the trace lacks, at once. This process must have one thread.
pub fn record(
    command: &[OsString],
    output: File,
    (options, plan): (Options, &Plan),
    limits: Limits,
    say: fn(&str),
) -> Result<Recording> {
    let no_memory = "cannot create shared memory";
    let library = InjectedLibrary::new().context(no_memory)?;
    // The witness keeps the library, since it outlives a collector that is killed.
    let supervisor = Supervisor::new(library.descriptor(), || library.outlive_its_users())?;
    let session = Session::create(options).context(no_memory)?;
    session.steering().set_plan(plan);
    // A window can begin before the collector has asked the disk.
    session.steering().allow(Allowance { room: limits.max_size.unwrap_or(u64::MAX), reading: 0, is_urgent: false });
    let mailbox = Mailbox::new().context(no_memory)?;
    preload::tell_the_outer_recording();
    let (started, origin) = (SystemTime::now(), hiptape_channel::now());
    let calibration = Calibration::new(session.clock());
    let child = supervisor
        .spawn(library.command(command, supervisor.witness_pid(), &session))
        .map_err(NotStarted)
        .with_context(|| format!("cannot run {}", command[0].display()))?;
    let (ended, (missed, gaps), pid) = (OnceLock::new(), mpsc::channel(), child.id());
    let (stop_watching, told_to_stop) = mpsc::channel::<()>();
    let session_path = session.path();
    Ok(std::thread::scope(|scope| {
        let watching = scope.spawn(move || {
            let mut watch = unrecorded::Descendants::new(pid, session_path);
            let mut look = || watch.look(|gap| _ = missed.send(gap));
            while told_to_stop.recv_timeout(look()) == Err(mpsc::RecvTimeoutError::Timeout) {}
        });
        // The command does not wait for the header.
        let collecting = scope.spawn(|| {
            let (output, header) = ((output, limits), header(command, options, started));
            collector::collect((&session, &mailbox), output, &header, (origin, calibration), (&ended, gaps), say)
        });
        let (outcome, interrupted) = supervisor.wait(child);
        drop(stop_watching);
        _ = watching.join();
        _ = ended.set(outcome);
        session.wake();
        let Collected { calls, has_warned, stopped } =
            collecting.join().unwrap_or_else(|_| Collected::nothing("the collector failed".into()));
        Recording { outcome, interrupted, calls, has_warned, stopped }
    }))
}

fn header(command: &[OsString], options: Options, started: SystemTime) -> Header {
    Header {
        recorder: env!("CARGO_PKG_VERSION").into(),
        command: Masker { folder: ".".as_ref() }
            .command(command.iter().map(|word| word.to_string_lossy().into_owned())),
        host: host_name(),
        started_unix_ns: started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
        light: options.light,
        schema: Declarations::builtin().into(),
    }
}
