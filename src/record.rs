use anyhow::{Context, Result, bail};
use hiptape_formats::text::printable;
use hiptape_formats::trace::Outcome;
use hiptape_tracer::{NotStarted, Options};
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Run a command, and record its HIP, MIOpen and hipDNN calls and those of its children
///
/// Input, output, signals and the exit status are the command's: 128 plus the signal if it was killed, 127 if it does
/// not exist, and 126 if it cannot be run.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape record -o run.hiptape -- python train.py --steps 10")]
pub struct Args {
    /// The trace to write [default: COMMAND-PID.hiptape]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    /// Store no buffer contents or code: a small trace that can be viewed, but not replayed
    #[arg(long)]
    light: bool,
    /// Do not ask HIP when each kernel, copy and fill ran
    #[arg(long)]
    no_device_time: bool,
    /// Store where each launch, allocation and free was called from, as is always done for a call that fails
    #[arg(long)]
    stacks: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.output.unwrap_or_else(|| default_name(&args.command[0]));
    let (file, is_new) = create(&path, args.force).with_context(|| format!("cannot write {}", path.display()))?;
    let options = Options { light: args.light, device_times: !args.no_device_time, stacks: args.stacks };
    let recording = match hiptape_tracer::record(&args.command, file, options) {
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
    recording.gaps.iter().for_each(|gap| say(gap));
    if recording.calls == 0 && recording.gaps.is_empty() {
        say("no HIP call was seen: the command made none, or was linked statically, or cleared LD_PRELOAD");
    }
    say(&format!("wrote {} calls to {}", recording.calls, path.display()));
    Ok(match recording.outcome {
        Outcome::Exited(status) => status as u8,
        Outcome::Killed(signal) => 128 + signal as u8,
    }
    .into())
}

/// The exit status is the command's even if nobody reads stderr any more.
fn say(message: &str) {
    _ = writeln!(std::io::stderr(), "hiptape: {}", printable(message));
}

fn default_name(program: &OsString) -> PathBuf {
    let stem = format!("{}-{}", Path::new(program).file_stem().unwrap_or_default().display(), std::process::id());
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut names = [stem.clone()].into_iter().chain(numbered).map(|stem| PathBuf::from(stem + ".hiptape"));
    names.find(|name| !name.exists()).expect("the names never run out")
}

/// Returns the file, and whether it is new. An empty one, as from mktemp, has nothing to lose.
fn create(path: &Path, force: bool) -> Result<(File, bool)> {
    let mut options = File::options();
    match options.write(true).mode(0o600).create_new(true).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => return Ok((created?, true)),
    }
    let file = options.create_new(false).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        if metadata.len() > 0 && !force {
            bail!("it exists; pass --force to replace it");
        }
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok((file, false))
}
