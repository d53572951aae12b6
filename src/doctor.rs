use crate::reading::{FormOption, ProcessOption, open, print};
use hiptape_analysis::doctor::job::{Job, Request};
use hiptape_analysis::doctor::{HANG_AFTER_NS, report::Diagnosis};
use hiptape_formats::trace::{Process, Trace};
use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

/// Find the program's mistakes: faults, uses after free, races, hangs, the rank that others wait for, and more
///
/// It needs no GPU, and also reads a trace that is still being recorded. It exits with 1 if it finds an error, and with
/// 0 if it finds only warnings and notes.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hiptape doctor run.hiptape\n  hiptape doctor run-*.hiptape")]
pub struct Args {
    /// The trace, or one for each rank of a job
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// An unfinished call, or a rank that has not come to a collective, is an error after this long without progress [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = crate::values::time)]
    hang_after: Option<Duration>,
    /// Also list the memory and objects that libraries keep to the end
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    process: ProcessOption,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let hang_after_ns = args.hang_after.map_or(HANG_AFTER_NS, |time| time.as_nanos().try_into().unwrap_or(u64::MAX));
    let alone = if let [file] = &args.files[..] { Some(open(file)?) } else { None };
    let (printed, has_error) = match &alone {
        Some(source) if !source.trace.facts.processes.iter().any(Process::has_network) => {
            let mut diagnosis = Diagnosis::of(source, hang_after_ns, args.process.pid(&source.trace)?)?;
            args.all.then(|| diagnosis.unfold());
            let write = |out: &mut dyn Write| diagnosis.write(out, source, args.form.form());
            (print(|out| Ok(write(out).map(|()| diagnosis.shortfall.clone())?)), diagnosis.has_error())
        }
        _ => {
            let pid = &|file, trace: &Trace| args.process.pid_of(trace, file, args.files.len());
            let mut job =
                Job::of(args.files.clone(), &Request { hang_after_ns, examines_ranks: true, pid, deadline: None })?;
            args.all.then(|| job.unfold());
            let shortfall = alone.and_then(|source| source.trace.shortfall());
            (print(|out| Ok(job.write(out, args.form.form()).map(|()| shortfall)?)), job.has_error())
        }
    };
    match printed {
        Err(error) if !crate::messages::is_closed_pipe(&error) => Err(error),
        // `hiptape doctor | head` must still say whether there was an error.
        _ => Ok(u8::from(has_error).into()),
    }
}
