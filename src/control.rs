use crate::output::{Output, cannot_write, name_after};
use anyhow::{Context, Result, ensure};
use hiptape_formats::text::printable;
use hiptape_tracer::{Control, Request};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Order {
    /// Begin the window of a recording that has --start
    Start,
    /// End the recording. The command carries on
    Stop,
    /// Write what the recording holds now to another file, and go on
    Save,
}

/// Steer a recording that is running: begin its window, end it, or save what it holds now
///
/// Only the user who started the recording can steer it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape record --keep 2min -o run.hiptape -- python train.py &\n  \
    hiptape control $! save -o now.hiptape")]
pub struct Args {
    /// The pid of `hiptape record`
    pid: u32,
    #[arg(value_enum, ignore_case = true, value_name = "ORDER")]
    order: Order,
    /// The file that `save` writes [default: the recording's name with -saved, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(long, requires = "output")]
    force: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.order == Order::Save || args.output.is_none(), "only `save` writes a file, so only it takes --output");
    let control = Control::of(args.pid)?;
    let ask = |request| control.ask(&request).with_context(|| format!("cannot steer process {}", args.pid));
    let done = match args.order {
        Order::Start => ask(Request::Start)?.display().to_string(),
        Order::Stop => ask(Request::Stop)?.display().to_string(),
        Order::Save => {
            let recording = PathBuf::from(ask(Request::Name)?);
            let path = args.output.unwrap_or_else(|| name_after(&recording, "saved"));
            let output = Output::create(&path, args.force, &recording)?;
            let own = format!("/proc/{}/fd/{}", std::process::id(), output.file().as_raw_fd());
            let calls = control.ask(&Request::Save(own.into())).with_context(|| cannot_write(&path))?;
            output.keep()?;
            format!("wrote {} calls to {}", calls.display(), path.display())
        }
    };
    writeln!(std::io::stdout(), "{}", printable(&done))?;
    Ok(ExitCode::SUCCESS)
}
