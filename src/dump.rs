use crate::reading::{FilterOption, FormOption, open, print};
use hiptape_analysis::report::dump;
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
    let source = open(&args.file)?;
    let filter = args.filter.joined(std::slice::from_ref(&source))?;
    print(|out| dump::write(out, &source, &filter, args.form.form()))
}
