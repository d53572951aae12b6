use crate::reading::{FormOption, print};
use hiptape_analysis::report::explain;
use std::process::ExitCode;

/// Say what a status of HIP or one of ROCm's libraries means, and what to do about it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape explain hipErrorIllegalAddress")]
pub struct Args {
    /// A number or a name, in any letter case, with or without its prefix; CUDA's names work too
    #[arg(required = true, allow_negative_numbers = true, value_name = "CODE-OR-NAME")]
    status: Vec<String>,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    print(|out| explain::write(out, &args.status.join(" "), args.form.form()).map(|()| None))
}
