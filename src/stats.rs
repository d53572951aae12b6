use crate::reading::{FilterOption, FormOption, print};
use hiptape_viewer::{report::stats, source::Source};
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
    print(|out| stats::write(out, &Source::open(&args.file)?, &args.filter.joined()?, args.form.form()))
}
