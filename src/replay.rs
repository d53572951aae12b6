use anyhow::Result;
use hiptape_formats::trace::Trace;
use hiptape_replayer::{DeviceMap, Options, Tolerance};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

/// The hidden verb by which this binary becomes a replay's worker process.
pub const WORKER_VERB: &str = "replay-worker";
/// A shorter replay shows no progress bar.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Re-execute a trace on this machine's GPU, and compare every status and every byte that the program read back
///
/// The exit status is 0 for `match` and `reproduced`, 1 for `diverged`, 2 for an unreadable file, and 3 for
/// `incomplete`. A replay runs the trace's kernels, which is like running the sender's program.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape replay run.hiptape --tolerance f16:1e-3")]
pub struct Args {
    file: PathBuf,
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
    /// Read buffers as f16, bf16, f32 or f64, and let each number differ by LIMIT times the larger of itself and 1
    #[arg(long, value_name = "TYPE:LIMIT")]
    tolerance: Option<Tolerance>,
    /// Leave bytes that nothing wrote out of the comparison
    #[arg(long)]
    ignore_unwritten: bool,
    /// Which of this machine's devices stands for each recorded one, as in 0=1,1=0
    #[arg(long, value_name = "RECORDED=HERE,...")]
    device_map: Option<DeviceMap>,
    /// How many seconds without progress reproduce a recorded hang
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
    /// The libamdhip64.so to use [default: the system's, or the one under ROCM_PATH]
    #[arg(long, value_name = "FILE")]
    hip_library: Option<PathBuf>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.trim_end_matches(['s', 'S']).trim().parse()?)?)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = Trace::open(&args.file)?;
    let options = Options {
        tolerance: args.tolerance,
        ignore_unwritten: args.ignore_unwritten,
        device_map: args.device_map.unwrap_or_default(),
        hang_timeout: args.timeout,
        hip_library: args.hip_library,
    };
    let this = std::env::current_exe()?;
    let worker = || {
        let mut command = Command::new(&this);
        command.arg(WORKER_VERB);
        command
    };
    let bar = ProgressBar::new(trace.call_count())
        .with_style(ProgressStyle::with_template("replaying {wide_bar} call {pos} of {len}")?);
    let report = hiptape_replayer::replay(&trace, &args.file, &options, &worker, &mut |seq| {
        if bar.elapsed() > QUIET_TIME {
            bar.set_position(seq.0);
        }
    });
    bar.finish_and_clear();
    let report = report?;
    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    // The status is the verdict, even if nobody reads the report.
    _ = std::io::stdout().write_all(text.as_bytes());
    Ok(report.verdict.exit_status().into())
}
