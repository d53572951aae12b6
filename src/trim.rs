use crate::output::Output;
use crate::reading::ProcessOption;
use crate::replay::with_replay;
use crate::values::seq;
use anyhow::Result;
use clap::ArgGroup;
use hiptape_analysis::units::{counted, size};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use hiptape_reduce::only::{self, Choices, Written};
use hiptape_reduce::shorten::shorten;
use hiptape_replayer::{Options, Tolerance};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// Write a smaller trace: up to a call, of one process, or of one launch or library call
///
/// `--only` needs a GPU, or --cpu. It replays the trace, which is like running the sender's program, to learn what memory holds
/// before and after the call, and then replays the new trace to check it.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hiptape trim run.hiptape --only 4711 -o small.hiptape",
    group = ArgGroup::new("what").required(true).multiple(true).args(["until", "only", "process"])
)]
pub struct Args {
    /// The trace
    file: PathBuf,
    /// Drop what follows this call
    #[arg(long, value_name = "SEQ", value_parser = seq)]
    until: Option<Seq>,
    /// Keep only this launch, graph launch, or call of MIOpen, hipDNN or BLAS, with its code and its memory
    #[arg(long, value_name = "SEQ", value_parser = seq, conflicts_with_all = ["until", "process"])]
    only: Option<Seq>,
    #[command(flatten)]
    process: ProcessOption,
    /// The trace to write [default: FILE's name with -trimmed]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite that file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    of_only: OnlyArgs,
}

#[derive(clap::Args)]
#[group(id = "of_only", requires = "only", multiple = true)]
#[command(next_help_heading = "With --only")]
struct OnlyArgs {
    /// Of a graph's launch, keep only the kernel that this call captured or set: a culprit's "node of call"
    #[arg(long, value_name = "SEQ", value_parser = seq)]
    node: Option<Seq>,
    /// Keep all of each allocation that the call can reach, and not just the parts that it needs
    #[arg(long)]
    whole_buffers: bool,
    /// Let the check's numbers differ, as in `hiptape replay`
    #[arg(long, value_name = "TYPE:LIMIT")]
    tolerance: Option<Tolerance>,
    /// Keep the new trace even if its replay gives other results, as with a race
    #[arg(long)]
    unchecked: bool,
    /// How long without progress reproduces a recorded hang
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = crate::values::time)]
    timeout: Duration,
    /// Replay in an emulator, with no GPU and no ROCm
    #[arg(long, conflicts_with = "hip_library")]
    cpu: bool,
    /// The libamdhip64.so to use
    #[arg(long, value_name = "FILE")]
    hip_library: Option<PathBuf>,
}

/// Returns how many calls it wrote, and what the user should know.
fn write_only(trace: &Trace, path: &Path, seq: Seq, args: OnlyArgs, out: &File) -> Result<(u64, Vec<String>)> {
    let OnlyArgs { node, whole_buffers, tolerance, unchecked, timeout: hang_timeout, cpu, hip_library } = args;
    let options =
        Options { cpu, tolerance, hang_timeout, hip_library: hip_library.map(Into::into), ..Options::default() };
    let Written { calls, kept, reachable, mut notes } = with_replay(trace, path, options, |replay| {
        only::write(replay, seq, Choices { node, whole_buffers, unchecked }, out)
    })?;
    notes.extend((kept < reachable).then(|| {
        let [kept, reachable] = [kept, reachable].map(size);
        format!(
            "it holds {kept} of the {reachable} that the call can reach, which was enough; --whole-buffers keeps all"
        )
    }));
    Ok((calls, notes))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = Trace::open(&args.file)?;
    trace.passed_over().iter().for_each(|notice| crate::messages::say(notice));
    let path = args.output.unwrap_or_else(|| crate::output::name_after(&args.file, "trimmed"));
    let output = Output::create(&path, args.force, &args.file)?;
    let (calls, notes) = match args.only {
        Some(seq) => write_only(&trace, &args.file, seq, args.of_only, output.file())?,
        None => {
            let shortened = shorten(&trace, output.file(), args.until, args.process.pid(&trace)?)?;
            let note = "the recorded failure is not in it: to keep that, keep the call that reported it";
            (shortened.calls, Vec::from_iter(shortened.lost_failure.then(|| note.into())))
        }
    };
    let bytes = output.file().metadata()?.len();
    output.keep()?;
    let summary =
        format!("wrote {} to {}: {}, from {}", counted(calls, "call"), path.display(), size(bytes), size(trace.size()));
    [summary].iter().chain(&notes).for_each(|line| crate::messages::say(line));
    trace.shortfall().iter().for_each(|shortfall| crate::messages::say(shortfall));
    Ok(ExitCode::SUCCESS)
}
