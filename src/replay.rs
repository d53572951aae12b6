use crate::naming::name_calls;
use crate::output::{Output, uninterrupted};
use crate::reading::ProcessOption;
use crate::values::{seq, time};
use anyhow::{Context, Result, bail, ensure};
use hiptape_analysis::filter::Filter;
use hiptape_analysis::follow::{Subject, Work, each_call};
use hiptape_analysis::{report::json_text, source::Source};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use hiptape_replayer::{
    Destination, DeviceMap, Experiments, Float, Level, NanSearch, Options, Replacement, Replay, Report, Save, Stop,
    Tolerance,
};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

/// The hidden verb by which this binary becomes a replay's worker process.
pub const WORKER_VERB: &str = "replay-worker";
/// A shorter replay shows no progress bar.
const QUIET_TIME: Duration = Duration::from_secs(1);
const LONG_TIME: Duration = Duration::from_secs(3600);
const CUT_IT_OUT: &str = "On a machine with a GPU, `hiptape trim --only SEQ` cuts out one launch, which is quick here";

/// Re-execute a trace on this machine's GPU, and compare every status and every byte that the program read back
///
/// The exit status is 0 for `match` and `reproduced`, 1 for `diverged`, 2 for an unreadable file, and 3 for
/// `incomplete`. A replay on a GPU runs the trace's kernels, which is like running the sender's program. With --cpu they
/// can reach nothing but their own memory.
#[derive(clap::Args)]
#[command(after_help = "Example:
  hiptape replay run.hiptape --tolerance f16:1e-3
  hiptape replay run.hiptape --find-nan
  hiptape replay run.hiptape --reorder
  hiptape replay run.hiptape --until 120 --save dev3:f32:64x32=weights.npy")]
pub struct Args {
    /// The trace
    #[arg(required_unless_present = "find_nan")]
    file: Option<PathBuf>,
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
    /// Run the kernels in an emulator, with no GPU and no ROCm
    #[arg(long, conflicts_with_all = ["device_map", "hip_library"])]
    cpu: bool,
    /// Let each float differ by LIMIT times the larger of itself and 1. TYPE (f16, bf16, f32 or f64) is assumed for
    /// buffers whose type the trace does not have
    #[arg(long, value_name = "TYPE:LIMIT")]
    tolerance: Option<Tolerance>,
    /// `hip` runs the recorded kernels; `library` calls MIOpen, hipDNN and BLAS again, on any GPU [default: hip where
    /// the recorded code fits]
    #[arg(long, value_name = "hip|library")]
    level: Option<Level>,
    /// Leave bytes that nothing wrote out of the comparison
    #[arg(long)]
    ignore_unwritten: bool,
    /// Which of this machine's devices stands for each recorded one, as in 0=1,1=0
    #[arg(long, value_name = "RECORDED=HERE,...")]
    device_map: Option<DeviceMap>,
    /// How long without progress reproduces a recorded hang. With --cpu, how long a workgroup may take
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    timeout: Duration,
    /// The libamdhip64.so to use, with the other libraries beside it [default: the system's, or the one under ROCM_PATH]
    #[arg(long, value_name = "FILE")]
    hip_library: Option<PathBuf>,
    #[command(flatten)]
    process: ProcessOption,
    #[command(flatten)]
    experiments: ExperimentArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Experiments")]
struct ExperimentArgs {
    /// Wait after each operation, to pin a fault or a hang on one launch
    #[arg(long)]
    sync: bool,
    /// Find the first kernel that makes a NaN. TYPE (f16, bf16, f32 or f64) is assumed for buffers whose type the trace
    /// does not have [default: each is tried]
    #[arg(long, value_name = "TYPE")]
    find_nan: Option<Option<PathBuf>>,
    /// With --find-nan, pass over the calls before this one
    #[arg(long, value_name = "SEQ", requires = "find_nan", value_parser = seq)]
    from: Option<Seq>,
    /// With --find-nan, name only a launch that passes, as in 'kernel:gemm'. The terms are those of `hiptape dump`
    #[arg(short, long, value_name = "TERMS", allow_hyphen_values = true, requires = "find_nan")]
    filter: Vec<Filter>,
    /// With --find-nan, go on to the end and list every kernel that makes one
    #[arg(long, requires = "find_nan")]
    all: bool,
    /// With --find-nan, count infinities too
    #[arg(long, requires = "find_nan")]
    infinities: bool,
    /// Fill new device memory with this byte, as in 0xff, to expose reads of memory that nothing wrote
    #[arg(long, value_name = "BYTE", value_parser = byte)]
    fill: Option<u8>,
    /// Find the first kernel that writes past the end of an allocation that it was handed
    #[arg(long)]
    guard: bool,
    /// Run each graph's nodes one by one, on the stream that it is launched on
    #[arg(long)]
    graphs_as_launches: bool,
    /// Replay N times, and find the first result that varies
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    repeat: Option<u32>,
    /// Force other legal orders on the streams and on the branches of graphs, and find the two operations whose order
    /// changes a result
    #[arg(long, conflicts_with_all = [
        "sync", "find_nan", "guard", "graphs_as_launches", "repeat", "replace_kernel", "stop", "checksums", "timing"
    ])]
    reorder: bool,
    /// Run the kernel in FILE, from `hipcc --cuda-device-only`, in place of the recorded NAME
    #[arg(long, value_name = "NAME=FILE")]
    replace_kernel: Vec<Replacement>,
    /// Stop after this call, once the GPU has finished
    #[arg(long, value_name = "SEQ", group = "stop", value_parser = seq)]
    until: Option<Seq>,
    /// Stop just before this call
    #[arg(long, value_name = "SEQ", group = "stop", value_parser = seq)]
    before: Option<Seq>,
    /// At the stop, write a buffer for NumPy. BUFFER is dev3, tensor7, an address, a device variable, or arg0 of that
    /// launch; +BYTES starts further in
    #[arg(long, value_name = "BUFFER[:TYPE[:SHAPE]]=FILE.npy", requires = "stop")]
    save: Vec<Save>,
    /// Write a copy of the trace with a checksum of each kernel's buffers, for `hiptape diff`
    #[arg(long, requires = "output")]
    checksums: bool,
    /// Where --checksums writes
    #[arg(short, long, value_name = "FILE", requires = "checksums")]
    output: Option<PathBuf>,
    /// Overwrite the files of --save and --output
    #[arg(long)]
    force: bool,
    /// Show each kernel's time beside the recorded one
    #[arg(long)]
    timing: bool,
}

fn byte(text: &str) -> Result<u8> {
    let text = text.trim().to_lowercase();
    let parsed = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u8::from_str_radix(digits, 16));
    parsed.ok().context("give a byte from 0 to 255, or from 0x00 to 0xff")
}

/// The trace and the type. In `--find-nan FILE`, the trace stands where a type can.
fn file_and_float(args: &Args) -> Result<(&Path, Option<Float>)> {
    let word = args.experiments.find_nan.as_ref().and_then(Option::as_deref);
    let float = word.map(|word| word.to_string_lossy().parse::<Float>());
    match (args.file.as_deref(), word, float) {
        (Some(file), _, float) => Ok((file, float.transpose().context("--find-nan takes a type")?)),
        (None, Some(file), Some(Err(_))) => Ok((file, None)),
        _ => bail!("give the trace to replay"),
    }
}

fn nan_search(source: &Source, args: &ExperimentArgs, float: Option<Float>) -> Result<NanSearch> {
    let (from, count) = (args.from.unwrap_or_default(), source.trace.call_count());
    ensure!(
        args.from.is_none() || from.0 < count,
        "there is no call {from}: the trace has {count}, which count from 0"
    );
    let (filter, mut among) = (args.filter.iter().cloned().fold(Filter::default(), Filter::and), Vec::new());
    if !filter.is_empty() {
        each_call(source, |seen| {
            let passes = |work: &&Work| matches!(work.subject, Subject::Kernel(_)) && filter.passes_work(seen, work);
            // A graph that must be launched whole has no nodes to name.
            let nodes = seen.work.iter().filter(passes).flat_map(|work| [work.node, None]);
            among.extend(nodes.map(|node| (seen.call.seq, node)));
            Ok(())
        })?;
        ensure!(!among.is_empty(), "there is nothing to search: no launch passes the filter");
    }
    let among = (!filter.is_empty()).then(|| Arc::new(among.into_iter().collect()));
    Ok(NanSearch { float, infinities: args.infinities, from, among, lists_all: args.all, must_be_read: false })
}

/// Gives `work` a replay whose workers are this binary, with a progress bar.
pub fn with_replay<T>(
    trace: &Trace,
    path: &Path,
    options: Options,
    work: impl FnOnce(&mut Replay) -> Result<T>,
) -> Result<T> {
    crate::output::gather_temporary_files();
    let this = std::env::current_exe()?;
    let worker = || {
        let mut command = Command::new(&this);
        command.arg(WORKER_VERB);
        command
    };
    let bar = ProgressBar::new(trace.call_count())
        .with_style(ProgressStyle::with_template("replaying {wide_bar} call {pos} of {len}{msg}")?);
    let mut has_warned = false;
    let mut show_progress = |seq: Seq, left: Duration| {
        if bar.elapsed() > QUIET_TIME {
            bar.set_position(seq.0);
            if !left.is_zero() {
                bar.set_message(format!(", about {} left", HumanDuration(left)));
            }
            if left > LONG_TIME && !std::mem::replace(&mut has_warned, true) {
                bar.suspend(|| {
                    crate::messages::say(&format!(
                        "this will take about {} on the CPU. {CUT_IT_OUT}",
                        HumanDuration(left)
                    ))
                });
            }
        }
    };
    let result = work(&mut Replay { trace, path, options, worker: &worker, show_progress: &mut show_progress });
    bar.finish_and_clear();
    // Ctrl-C ends the workers first, and that must not be printed as a verdict.
    uninterrupted(|| result)
}

/// Opens the files first, so that a bad name costs no replay, and keeps those that were written.
fn experiment(replay: &mut Replay, args: &ExperimentArgs, find_nan: Option<NanSearch>) -> Result<Report> {
    if args.reorder {
        return replay.report_orders();
    }
    let paths: Vec<_> = args.save.iter().map(|save| &save.file).chain(&args.output).collect();
    for (index, path) in paths.iter().enumerate() {
        let is_same = |other: &&PathBuf| std::path::absolute(other).ok() == std::path::absolute(path).ok();
        ensure!(!paths[..index].iter().any(is_same), "{} is given twice", path.display());
    }
    let outputs = paths.iter().map(|path| Output::create(path, args.force, replay.path)).collect::<Result<Vec<_>>>()?;
    let mut destinations = paths.iter().zip(&outputs).map(|(path, output)| Destination { path, file: output.file() });
    let report = replay.experiment(&Experiments {
        sync: args.sync,
        find_nan,
        guard: args.guard,
        graphs_as_launches: args.graphs_as_launches,
        repeat: args.repeat,
        replacements: &args.replace_kernel,
        stop: args.until.map(Stop::After).or(args.before.map(Stop::Before)),
        saves: args.save.iter().zip(&mut destinations).collect(),
        checksums: destinations.next(),
        timing: args.timing,
    })?;
    let was_written = |path: &PathBuf| report.written.contains(&path.display().to_string());
    paths.into_iter().zip(outputs).filter(|(path, _)| was_written(path)).try_for_each(|(_, output)| output.keep())?;
    Ok(report)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (file, float) = file_and_float(&args).map(|(file, float)| (file.to_owned(), float))?;
    let source = Source::open(&file)?;
    let search =
        args.experiments.find_nan.as_ref().map(|_| nan_search(&source, &args.experiments, float)).transpose()?;
    source.trace.passed_over().iter().for_each(|notice| crate::messages::say(notice));
    ensure!(!args.cpu || args.level != Some(Level::Library), "--cpu runs the recorded kernels, and calls no library");
    let options = Options {
        cpu: args.cpu,
        tolerance: args.tolerance,
        ignore_unwritten: args.ignore_unwritten,
        device_map: args.device_map.unwrap_or_default(),
        hang_timeout: args.timeout,
        hip_library: args.hip_library.map(Into::into),
        level: args.level,
        fill: args.experiments.fill,
        pid: args.process.pid(&source.trace)?,
        diagnoses: true,
        ..Options::default()
    };
    let mut report =
        with_replay(&source.trace, &file, options, |replay| experiment(replay, &args.experiments, search))?;
    name_calls(&source, &mut report);
    let text = if args.json { json_text(&serde_json::to_value(&report)?) + "\n" } else { report.to_string() };
    // The status is the verdict, even if nobody reads the report.
    _ = std::io::stdout().write_all(text.as_bytes());
    Ok(report.verdict.exit_status().into())
}
