use crate::output::Output;
use crate::reading::ProcessOption;
use crate::replay::with_replay;
use crate::values::seq;
use anyhow::{Result, ensure};
use clap::ArgGroup;
use hiptape_analysis::units::{counted, size};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use hiptape_reduce::from;
use hiptape_reduce::only::{self, Choices, Written};
use hiptape_reduce::shorten::shorten;
use hiptape_replayer::{Options, Tolerance};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// Write a smaller trace: from a call, up to a call, of one process, or of one launch or library call
///
/// `--from` and `--only` need a GPU, or --cpu. They replay the trace, which is like running the sender's program, to learn
/// what memory holds at the call. `--only` then replays the new trace to check it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hiptape trim run.hiptape --only 4711 -o small.hiptape\n  hiptape trim run.hiptape --from 90000 -o end.hiptape",
    group = ArgGroup::new("what").required(true).multiple(true).args(["from", "until", "only", "process"]),
    group = ArgGroup::new("replays").args(["from", "only"])
)]
pub struct Args {
    /// The trace
    file: PathBuf,
    /// Put a checkpoint in the place of the calls before this one: what is alive there, and its memory. If the call is
    /// inside a capture, or results are on their way to the CPU, the trace begins a little earlier
    #[arg(long, value_name = "SEQ", value_parser = seq)]
    from: Option<Seq>,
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
    #[command(flatten)]
    of_replay: ReplayArgs,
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
    /// Keep the new trace even if its replay gives other results, as with a race
    #[arg(long)]
    unchecked: bool,
}

#[derive(clap::Args)]
#[group(id = "of_replay", requires = "replays", multiple = true)]
#[command(next_help_heading = "With --from or --only")]
struct ReplayArgs {
    /// Let the replay's numbers differ, as in `hiptape replay`
    #[arg(long, value_name = "TYPE:LIMIT")]
    tolerance: Option<Tolerance>,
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

impl ReplayArgs {
    fn options(self) -> Options {
        let Self { tolerance, timeout: hang_timeout, cpu, hip_library } = self;
        Options { cpu, tolerance, hang_timeout, hip_library: hip_library.map(Into::into), ..Options::default() }
    }
}

/// Returns how many calls it wrote, and what the user should know.
fn write_only(
    trace: &Trace,
    path: &Path,
    seq: Seq,
    (args, options): (OnlyArgs, Options),
    out: &File,
) -> Result<(u64, Vec<String>)> {
    let OnlyArgs { node, whole_buffers, unchecked } = args;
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

fn write_until(trace: &Trace, until: Option<Seq>, pid: Option<u32>, out: &File) -> Result<(u64, Vec<String>)> {
    let shortened = shorten(trace, out, until, pid)?;
    let note = "the recorded failure is not in it: to keep that, keep the call that reported it";
    Ok((shortened.calls, Vec::from_iter(shortened.lost_failure.then(|| note.into()))))
}

fn write_from(
    trace: &Trace,
    path: &Path,
    (seq, pid): (Seq, Option<u32>),
    options: Options,
    out: &File,
) -> Result<(u64, Vec<String>)> {
    let written = with_replay(trace, path, options, |replay| from::write(replay, seq, pid, out))?;
    Ok((written.calls, written.notes))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = Trace::open(&args.file)?;
    trace.passed_over().iter().for_each(|notice| crate::messages::say(notice));
    crate::reading::mention_beginning(&trace, &args.file);
    let path = args.output.unwrap_or_else(|| crate::output::name_after(&args.file, "trimmed"));
    let output = Output::create(&path, args.force, &args.file)?;
    let (options, pid) = (args.of_replay.options(), args.process.pid(&trace)?);
    let (calls, notes) = match (args.only, args.from, args.until) {
        (Some(seq), ..) => write_only(&trace, &args.file, seq, (args.of_only, options), output.file())?,
        (_, None, until) => write_until(&trace, until, pid, output.file())?,
        (_, Some(first), None) => write_from(&trace, &args.file, (first, pid), options, output.file())?,
        (_, Some(first), Some(last)) => {
            ensure!(first <= last, "no call would be left: --from is after --until");
            let shorter = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(".".as_ref()))?;
            let (_, lost) = write_until(&trace, Some(last), None, shorter.as_file())?;
            let (calls, notes) =
                write_from(&Trace::open(shorter.path())?, shorter.path(), (first, pid), options, output.file())?;
            (calls, [lost, notes].concat())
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
