use crate::reading::{FilterOption, FormOption, open, print};
use hiptape_analysis::groups;
use hiptape_analysis::report::stats;
use std::{path::PathBuf, process::ExitCode};

#[derive(Clone, Copy, clap::ValueEnum)]
enum By {
    /// The program's own source line
    Line,
    /// The roctx ranges around the work
    Range,
    /// Each distinct matrix product and convolution, with its FLOP/s
    Shape,
}

/// Print the steps, where their time goes, and totals for kernels, copies and functions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape stats run.hiptape --filter 'time:2s..3s'")]
pub struct Args {
    /// The trace
    file: PathBuf,
    /// Add up device time by this instead
    #[arg(long, ignore_case = true)]
    by: Option<By>,
    /// Fold nothing: show registrations, the failures that their callers handled, and whole names
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: FilterOption,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = open(&args.file)?;
    let filter = args.filter.joined(std::slice::from_ref(&source))?;
    let by = args.by.map(|by| match by {
        By::Line => groups::By::Line,
        By::Range => groups::By::Range,
        By::Shape => groups::By::Shape,
    });
    print(|out| stats::write(out, &source, &filter, stats::Request { by, unfolds: args.all }, args.form.form()))
}
