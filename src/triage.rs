use crate::messages::say;
use crate::output::{OutputFolder, name_after};
use crate::reading::{FormOption, open};
use crate::replay::with_replay;
use crate::values::time;
use anyhow::{Result, ensure};
use hiptape_analysis::{report::Form, units};
use hiptape_formats::ids::Seq;
use hiptape_replayer::Options;
use hiptape_triage::markdown::{self, REPORT_FILE};
use hiptape_triage::reproducer::{self, TRACE_FILE};
use hiptape_triage::{Lab, Watcher, investigate};
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

const LONGEST_BUDGET: Duration = Duration::from_secs(365 * 24 * 3600);

/// Find the cause of a failure, and write a report and a small reproducer that are safe to send
///
/// It tries what an expert would, the cheapest first, and uses the CPU where no GPU fits. It exits with 1 if it finds a
/// cause, with 3 if the run failed and it finds none, and else with 0. Without --cpu it runs the trace's kernels on the
/// GPU, which is like running the sender's program.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hiptape triage run.hiptape\n  hiptape triage run.hiptape -o bug --budget 30min")]
pub struct Args {
    /// The trace
    file: PathBuf,
    /// The folder for report.md and reproducer.hiptape. Its other files stay [default: FILE's name with -triage]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Overwrite those two files if they exist
    #[arg(long)]
    force: bool,
    /// How long it may take in all
    #[arg(long, value_name = "TIME", default_value = "10min", value_parser = time)]
    budget: Duration,
    /// How long without progress reproduces a recorded hang
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    timeout: Duration,
    /// Use no GPU and no ROCm. The kernels can then reach nothing but their own memory
    #[arg(long, conflicts_with = "hip_library")]
    cpu: bool,
    /// The libamdhip64.so to use
    #[arg(long, value_name = "FILE")]
    hip_library: Option<PathBuf>,
    #[command(flatten)]
    form: FormOption,
}

/// A line for each step that has ended, and on a terminal one for the step that runs.
struct Steps(ProgressBar);

impl Watcher for Steps {
    fn begins(&self, step: &str) {
        self.0.reset_elapsed();
        self.0.set_prefix(step.to_string());
        self.0.set_message("");
    }

    fn reached(&self, seq: Seq) {
        self.0.set_message(format!(", at call {seq}"));
    }

    fn ends(&self, step: &str, outcome: &str, took: Duration) {
        self.0.suspend(|| say(&format!("{step}: {outcome} ({})", units::duration(took.as_nanos() as u64))));
    }
}

/// The first of `name`, `name-2` and so on that is not in a folder.
fn free_name(folder: &Path, name: &Path) -> PathBuf {
    let numbered = |number| {
        let mut name = name.as_os_str().to_owned();
        name.push(if number == 1 { String::new() } else { format!("-{number}") });
        PathBuf::from(name)
    };
    (1u64..).map(numbered).find(|name| folder.join(name).symlink_metadata().is_err()).expect("the names never run out")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (source, deadline) = (open(&args.file)?, Instant::now() + args.budget.min(LONGEST_BUDGET));
    let own_name = || free_name(".".as_ref(), &name_after(&args.file, "triage").with_extension(""));
    let path = args.output.unwrap_or_else(own_name);
    crate::output::refuse_stdout(&path)?;
    for old in [REPORT_FILE, TRACE_FILE].map(|name| path.join(name)) {
        ensure!(args.force || old.symlink_metadata().is_err(), "{} exists; --force overwrites it", old.display());
    }
    let (folder, program) = (OutputFolder::create(&path, true, &args.file)?, free_name(&path, "program".as_ref()));

    let steps = Steps(ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {prefix}{msg}")?));
    steps.0.enable_steady_tick(Duration::from_millis(200));
    let hip_library = args.hip_library.map(Into::into);
    let options = Options { cpu: args.cpu, hang_timeout: args.timeout, hip_library, ..Options::default() };
    let (triage, reproducer) = with_replay(&source.trace, &args.file, options, |replay| {
        let lab = Lab { worker: replay.worker, options: replay.options.clone(), deadline, watcher: &steps };
        let triage = investigate(&lab, &source)?;
        let reproducer = reproducer::write(&lab, &source, &triage, folder.partial(), &program.to_string_lossy());
        Ok((triage, reproducer))
    })?;
    steps.0.finish_and_clear();
    let report = markdown::report(&source, &triage, reproducer.as_ref().map_err(|why| format!("{why:#}")));
    let kept =
        std::fs::write(folder.partial().join(REPORT_FILE), report).map_err(Into::into).and_then(|()| folder.keep());

    // The status says what was found, even if nobody reads the lines.
    let summary = triage.summary(&source, &path.join(REPORT_FILE), reproducer.as_ref().ok());
    let (mut out, mut beside) = (std::io::stdout().lock(), std::io::stderr());
    match args.form.form() {
        Form::Text => _ = writeln!(out, "\n{}", summary.join("\n")),
        Form::Json => {
            _ = writeln!(beside, "\n{}", summary.join("\n"));
            triage.json(&source).iter().for_each(|line| _ = writeln!(out, "{line}"));
        }
    }
    kept.map(|()| triage.exit_status().into())
}
