mod replays;

use crate::reading::{FilterOption, mention_passed_over, print};
use hiptape_analysis::source::{Source, TIME_TO_OPEN, await_header};
use hiptape_replayer::Options;
use hiptape_viewer::index::Snapshot;
use hiptape_viewer::ui::{self, App, Look};
use std::io::IsTerminal;
use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

/// Explore traces in the terminal: timeline, graphs, calls, memory and statistics
///
/// It follows a trace that is still being recorded. With no terminal, it prints a summary.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape view rank0.hiptape rank1.hiptape")]
pub struct Args {
    /// The traces, which share one time axis
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    filter: FilterOption,
    /// Draw with ASCII only, as in a locale without UTF-8
    #[arg(long)]
    ascii: bool,
    /// For the replay that shows a launch's data: how long a kernel may take before it counts as hung
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = crate::values::time)]
    timeout: Duration,
    /// For that replay: the libamdhip64.so to use
    #[arg(long, value_name = "FILE")]
    hip_library: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let has_terminal = std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    args.files.iter().for_each(|file| await_header(file));
    // A process can first appear anywhere in a trace.
    let open = |file: &PathBuf| match has_terminal && !args.filter.names_processes() {
        true => Source::open_within(file, TIME_TO_OPEN / args.files.len() as u32),
        false => Source::open(file),
    };
    let sources = args.files.iter().map(open).collect::<anyhow::Result<Vec<_>>>()?;
    sources.iter().for_each(mention_passed_over);
    let filter = args.filter.joined(&sources)?;
    if has_terminal {
        let mut look = Look::from_environment();
        look.ascii |= args.ascii;
        let hip_library = args.hip_library.map(Into::into);
        let replays = replays::Replays(Options { hang_timeout: args.timeout, hip_library, ..Options::default() });
        ui::run(App::new(sources, filter, look).with_replayer(Arc::new(replays)))?;
        return Ok(ExitCode::SUCCESS);
    }
    for (index, source) in sources.into_iter().enumerate() {
        let snapshot = Snapshot::whole(source, filter.clone());
        print(|out| {
            write!(out, "{}", if index == 0 { "" } else { "\n" })?;
            ui::write_summary(out, &snapshot)?;
            Ok(snapshot.shortfall())
        })?;
    }
    Ok(ExitCode::SUCCESS)
}
