use crate::reading::{FormOption, print};
use hiptape_analysis::report::api;
use std::process::ExitCode;

/// List the functions that hiptape knows, and whether each replays
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape api memcpy")]
pub struct Args {
    /// Only functions whose names contain this, in any letter case
    name: Option<String>,
    #[command(flatten)]
    form: FormOption,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let name = args.name.unwrap_or_default();
    print(|out| {
        let count = api::write(out, &name, args.form.form())?;
        Ok((count == 0).then(|| format!("no function has `{name}` in its name")))
    })
}
