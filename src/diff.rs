use crate::reading::{FilterOption, FormOption, open, print};
use anyhow::Result;
use hiptape_analysis::diff;
use std::{path::PathBuf, process::ExitCode};

/// Show the first difference between two traces, and how their machines differ
///
/// It lines them up thread by thread, and compares calls, arguments, results, data and checksums. It ignores addresses,
/// handles and times. The exit status is 0 if there is no difference, 1 if there is one, and 2 for an unreadable file
/// or a filter that leaves nothing to compare.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape diff works.hiptape fails.hiptape")]
pub struct Args {
    /// One trace
    a: PathBuf,
    /// The other, which can be the same file, to compare two of its processes
    b: PathBuf,
    /// Show how the machines differ, but do not count it as a difference
    #[arg(long)]
    ignore_machines: bool,
    #[command(flatten)]
    filter: FilterOption,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let sources = [open(&args.a)?, open(&args.b)?];
    let pids = args.filter.process.pids(&sources.each_ref().map(|source| &source.trace))?;
    let mut report = diff::compare(sources.each_ref(), [pids[0], pids[1]], &args.filter.terms())?;
    if args.ignore_machines {
        report.ignore_machines();
    }
    let printed = print(|out| Ok(report.write(out, args.form.form()).map(|()| report.shortfall())?));
    // The status tells of a difference even if nobody reads the report.
    if report.is_same() || printed.as_ref().is_err_and(|error| !crate::messages::is_closed_pipe(error)) {
        printed
    } else {
        Ok(ExitCode::FAILURE)
    }
}
