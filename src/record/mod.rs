mod destination;
mod inputs;
mod tensors;
mod window;

use crate::messages::say;
use anyhow::{Result, ensure};
use destination::Destination;
use hiptape_formats::trace::Outcome;
use hiptape_tracer::{ByteSize, Interrupted, Limits, NotStarted, Options};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;
use tensors::PythonModule;
use window::WindowArgs;

/// The header takes about half of this.
const SMALLEST_TRACE: ByteSize = ByteSize::kb(64);

/// Run a command, and record its calls of HIP and ROCm's libraries, and those of its children
///
/// Input, output, signals and the exit status are the command's: 128 plus the signal if it was killed, 127 if it does
/// not exist, and 126 if it cannot be run.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hiptape record -o run.hiptape -- python train.py --steps 10\n  \
    hiptape record -o end.hiptape --keep 2min -- python train.py\n  \
    hiptape record -o step.hiptape --start range:step#100 --stop range:step#101 -- python train.py\n  \
    mpirun -n 4 hiptape record -o run-%r.hiptape --max-size 2GiB -- ./solver")]
pub struct Args {
    /// The trace to write. %r stands for the MPI or Slurm rank, %h for the host, %p for hiptape's pid and %% for %
    /// [default: COMMAND-PID.hiptape]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists, unless it is a program or the command names it
    #[arg(long)]
    force: bool,
    /// Store no buffer contents or code: a small trace that can be viewed, but not replayed
    #[arg(long)]
    light: bool,
    /// Do not ask HIP when each kernel, copy and fill ran
    #[arg(long)]
    no_device_time: bool,
    /// Store the whole native stack of each call that has a line, as is always done for a call that fails
    #[arg(long)]
    stacks: bool,
    /// Also record the tensors of CuPy and PyTorch: their bounds, lifetimes, types and shapes. Up to 256 MiB of freed
    /// ones are held back from reuse, so that a stale pointer shows
    #[arg(long)]
    tensors: bool,
    /// Also store what each RCCL call sent and received, so that one rank replays alone, on one GPU
    #[arg(long, conflicts_with = "light")]
    collectives: bool,
    /// Stop recording before the trace grows past SIZE, such as 500MB or 2GiB. The command carries on
    #[arg(long, value_name = "SIZE", value_parser = max_size)]
    max_size: Option<u64>,
    /// Stop recording before the disk has less than SIZE free [default: half of what is free now, at most 64GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    reserve: Option<u64>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    window: WindowArgs,
}

fn size(text: &str) -> Result<u64, String> {
    text.trim().parse().map(|ByteSize(bytes)| bytes).map_err(|_| "expected a size such as 500MB or 2GiB".into())
}

fn max_size(text: &str) -> Result<u64, String> {
    let too_small = || format!("a trace needs at least {}", SMALLEST_TRACE.display().si());
    Some(size(text)?).filter(|&bytes| bytes >= SMALLEST_TRACE.0).ok_or_else(too_small)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let plan = args.window.plan()?;
    let module = args.tensors.then(PythonModule::offer).transpose()?;
    let Destination { path, file, is_new } = match &args.output {
        Some(pattern) => Destination::named(pattern, args.force, &args.command)?,
        None => Destination::after(&args.command[0])?,
    };
    ensure!(
        plan.keep.is_none() || file.metadata()?.is_file(),
        "--keep replaces its output as it goes, so that must be a file"
    );
    let limits = Limits {
        max_size: args.max_size,
        reserve: args.reserve,
        keep: plan.keep,
        has_window: plan.start.is_some() || plan.stop.is_some(),
        path: path.canonicalize().unwrap_or_else(|_| path.clone()),
    };
    let options = Options {
        light: args.light,
        device_times: !args.no_device_time,
        stacks: args.stacks,
        collectives: args.collectives,
    };
    let recording = match hiptape_tracer::record(&args.command, file, (options, &plan), limits, say) {
        Ok(recording) => recording,
        Err(error) => {
            if is_new {
                std::fs::remove_file(&path)?;
            }
            let Some(NotStarted(cause)) = error.downcast_ref() else { return Err(error) };
            say(&format!("{error:#}"));
            return Ok(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }.into());
        }
    };
    recording.stopped.iter().for_each(|reason| say(reason));
    if recording.calls == 0 && !recording.has_warned && recording.stopped.is_none() {
        say("no HIP call was seen: the command made none before it ended");
    }
    module.and_then(|module| module.complaint(&path)).into_iter().for_each(say);
    say(&format!("wrote {} calls to {}", recording.calls, path.display()));
    if recording.outcome != Outcome::Exited(0) {
        hiptape_analysis::doctor::last_words::last_words(&path).iter().for_each(|line| say(line));
    }
    recording.interrupted.into_iter().for_each(Interrupted::die_likewise);
    Ok(match recording.outcome {
        Outcome::Exited(status) => status as u8,
        Outcome::Killed(signal) => 128 + signal as u8,
    }
    .into())
}
