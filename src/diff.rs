use crate::reading::{FilterOption, FormOption, open, print};
use crate::replay::with_replay;
use anyhow::Result;
use hiptape_analysis::diff::{self, Pair};
use hiptape_analysis::source::Source;
use hiptape_formats::observation::OtherOutput;
use hiptape_replayer::{Options, first_output_that_differs};
use std::{path::PathBuf, process::ExitCode};

/// Show the first difference between two traces, and how their machines differ
///
/// It lines them up thread by thread, and compares calls, arguments, results, data and checksums. It ignores addresses,
/// handles and times. The exit status is 0 if there is no difference, 1 if there is one, and 2 for an unreadable file
/// or a filter that leaves nothing to compare.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hiptape diff works.hiptape fails.hiptape\n  hiptape diff --results works.hiptape fails.hiptape"
)]
pub struct Args {
    /// One trace
    a: PathBuf,
    /// The other, which can be the same file, to compare two of its processes
    b: PathBuf,
    /// Pair the GPU's work and not the threads' calls, and name the first kernel whose output differs. To find it,
    /// both traces are replayed, which is like running their programs
    #[arg(long)]
    results: bool,
    /// Show how the machines differ, but do not count it as a difference
    #[arg(long)]
    ignore_machines: bool,
    #[command(flatten)]
    filter: FilterOption,
    #[command(flatten)]
    form: FormOption,
}

fn replay_both(sources: &[Source; 2], pids: [Option<u32>; 2], pairs: &[Pair]) -> Result<Option<OtherOutput>> {
    let ([a, b], [for_a, for_b]) = (sources, pids.map(|pid| Options { pid, ..Options::default() }));
    with_replay(&a.trace, &a.path, for_a, |first| {
        with_replay(&b.trace, &b.path, for_b, |second| first_output_that_differs(first, second, pairs))
    })
}

pub fn run(args: Args) -> Result<ExitCode> {
    let sources = [open(&args.a)?, open(&args.b)?];
    let pids = args.filter.process.pids(&sources.each_ref().map(|source| &source.trace))?;
    let (pids, filter) = ([pids[0], pids[1]], args.filter.terms());
    let mut report = if args.results {
        diff::compare_results(sources.each_ref(), pids, &filter, &mut |pairs| replay_both(&sources, pids, pairs))?
    } else {
        diff::compare(sources.each_ref(), pids, &filter)?
    };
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
