use crate::reading::{FilterOption, FormOption, open, print};
use hiptape_analysis::report::stats;
use std::{path::PathBuf, process::ExitCode};

/// Print totals and percentiles for kernels, copies and functions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape stats run.hiptape --filter 'time:2s..3s'")]
pub struct Args {
    /// The trace
    file: PathBuf,
    #[command(flatten)]
    filter: FilterOption,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = open(&args.file)?;
    let filter = args.filter.joined(std::slice::from_ref(&source))?;
    print(|out| stats::write(out, &source, &filter, args.form.form()))
}
