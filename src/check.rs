use crate::reading::{FormOption, ProcessOption, open};
use crate::replay::with_replay;
use crate::values::{seq, time};
use hiptape_analysis::doctor::observed::Observed;
use hiptape_analysis::{report::Form, units};
use hiptape_formats::ids::Seq;
use hiptape_formats::text::printable;
use hiptape_replayer::{Options, Report};
use std::io::Write;
use std::{path::PathBuf, process::ExitCode, time::Duration};

/// Run the trace's kernels on the CPU, and check every access: bounds, freed and unwritten memory, races and barriers
///
/// It needs no GPU and no ROCm, and the kernels can reach nothing but their own memory. It exits with 1 if it finds an
/// error, with 3 if it could not run all the kernels, and else with 0.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hiptape check run.hiptape\n  hiptape check run.hiptape --only 4711")]
pub struct Args {
    /// The trace
    file: PathBuf,
    /// Check only the kernels of this launch, graph launch or library call. The earlier ones still run
    #[arg(long, value_name = "SEQ", value_parser = seq, conflicts_with = "process")]
    only: Option<Seq>,
    /// How long a kernel may run while none of its workgroups ends
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    timeout: Duration,
    #[command(flatten)]
    process: ProcessOption,
    #[command(flatten)]
    form: FormOption,
}

/// Whether the emulator's results are the GPU's, which is the check on the emulator itself.
fn agreement(report: &Report) -> String {
    let compared = units::counted(report.checked_bytes, "byte");
    match (&report.first_difference, &report.failure) {
        (Some(it), _) if report.differs_only_where_unwritten => format!(
            "The results here agree with the GPU's in {compared}. Others hold 0 here, as if nothing wrote them, first in call {}.",
            it.seq
        ),
        (Some(it), _) if it.bytes.is_some() => {
            format!("The results here are not all the GPU's: the first that differ were read back by call {}.", it.seq)
        }
        (Some(it), _) => {
            format!("The run here is not the GPU's: call {} had {}, and has {} here.", it.seq, it.recorded, it.replayed)
        }
        (None, Some(failure)) if report.checked_bytes == 0 => format!("The run here agrees with the GPU's: {failure}."),
        (None, Some(failure)) => format!("The results here agree with the GPU's in {compared}, and {failure}."),
        (None, None) if report.checked_bytes > 0 => format!("The results here agree with the GPU's in {compared}."),
        (None, None) => "No result could be compared with the GPU's.".into(),
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = open(&args.file)?;
    let (pid, form) = (args.process.pid(&source.trace)?, args.form.form());
    let options = Options { cpu: true, hang_timeout: args.timeout, pid, ..Options::default() };
    let (checked, report) = with_replay(&source.trace, &args.file, options, |replay| replay.check(args.only))?;
    let observed = Observed::new(&source, checked.observations)?;
    let mut lines = vec![format!("{}.", observed.tally(checked.launches)), agreement(&report)];
    lines.extend((!checked.is_whole).then(|| "Not all kernels could be checked.".into()));
    let is_explained = !checked.is_whole || report.first_difference.is_some() && !report.differs_only_where_unwritten;
    lines.extend(report.causes.iter().filter(|_| is_explained).map(|cause| format!("  {cause}")));
    // The status says what was found, even if nobody reads the report.
    let mut out = std::io::stdout().lock();
    _ = observed.write(&mut out, &source, form);
    for line in lines.iter().map(|line| printable(line)) {
        match form {
            Form::Json => crate::messages::say(&line),
            _ => _ = writeln!(out, "{line}"),
        }
    }
    Ok(if observed.has_error() {
        1
    } else if checked.is_whole {
        0
    } else {
        3
    }
    .into())
}
