use crate::reading::{FilterOption, FormOption, print};
use hiptape_viewer::{report::dump, source::Source};
use std::{path::PathBuf, process::ExitCode};

/// Print every call, with its arguments and its result
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape dump run.hiptape --filter 'memcpy duration>1ms'")]
pub struct Args {
    /// The trace
    file: PathBuf,
    #[command(flatten)]
    filter: FilterOption,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    print(|out| dump::write(out, &Source::open(&args.file)?, &args.filter.joined()?, args.form.form()))
}
