use crate::reading::{FormOption, ProcessOption, open, print};
use hiptape_analysis::doctor::{HANG_AFTER_NS, report::Diagnosis};
use std::{path::PathBuf, process::ExitCode, time::Duration};

/// Find the program's mistakes: faults, uses after free, races, hangs and more
///
/// It needs no GPU, and also reads a trace that is still being recorded. It exits with 1 if it finds an error, and with
/// 0 if it finds only warnings and notes.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape doctor run.hiptape")]
pub struct Args {
    /// The trace
    file: PathBuf,
    /// An unfinished call is an error after this long without progress [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = crate::values::time)]
    hang_after: Option<Duration>,
    #[command(flatten)]
    process: ProcessOption,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = open(&args.file)?;
    let hang_after_ns = args.hang_after.map_or(HANG_AFTER_NS, |time| time.as_nanos().try_into().unwrap_or(u64::MAX));
    let diagnosis = Diagnosis::of(&source, hang_after_ns, args.process.pid(&source.trace)?)?;
    let printed = print(|out| {
        diagnosis.write(out, &source, args.form.form())?;
        Ok(diagnosis.shortfall.clone())
    });
    match printed {
        Err(error) if !crate::messages::is_closed_pipe(&error) => Err(error),
        // `hiptape doctor | head` must still say whether there was an error.
        _ => Ok(u8::from(diagnosis.has_error()).into()),
    }
}
