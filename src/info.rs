use crate::reading::{FormOption, ProcessOption, open, print};
use hiptape_analysis::report::info;
use std::{path::PathBuf, process::ExitCode};

/// Print what was recorded, on which devices, how it ended, and what the file holds
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape info run.hiptape")]
pub struct Args {
    /// The trace
    file: PathBuf,
    #[command(flatten)]
    process: ProcessOption,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = open(&args.file)?;
    let pid = args.process.pid(&source.trace)?;
    print(|out| {
        match pid {
            Some(pid) => info::write_process(out, &source, pid, args.form.form())?,
            None => info::write(out, &source, args.form.form())?,
        }
        Ok(source.trace.shortfall())
    })
}
