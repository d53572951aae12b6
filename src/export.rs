use crate::output::Output;
use crate::reading::{FilterOption, print, write_to};
use anyhow::{Result, ensure};
use hiptape_viewer::export;
use hiptape_viewer::source::Source;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The timeline, for ui.perfetto.dev
    Perfetto,
    /// The timeline, as Trace Event JSON
    Chrome,
    /// A row for each call, kernel, copy and fill
    Csv,
    /// The graphs, for Graphviz
    Dot,
    /// An MIOpenDriver command for each distinct operation
    MiopenDriver,
}

/// Convert a trace for other tools
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape export run.hiptape --format perfetto -o run.pftrace")]
pub struct Args {
    /// The trace
    file: PathBuf,
    #[arg(long, ignore_case = true)]
    format: Format,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite that file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filter: FilterOption,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let source = Source::open(&args.file)?;
    let filter = args.filter.joined(std::slice::from_ref(&source))?;
    let format = match args.format {
        Format::Perfetto => export::Format::Perfetto,
        Format::Chrome => export::Format::Chrome,
        Format::Csv => export::Format::Csv,
        Format::Dot => export::Format::Dot,
        Format::MiopenDriver => export::Format::MiopenDriver,
    };
    let Some(path) = args.output.as_ref().filter(|path| path.as_os_str() != "-") else {
        let is_unreadable = args.format == Format::Perfetto && std::io::stdout().is_terminal();
        ensure!(!is_unreadable, "Perfetto's format is binary; give -o FILE, or redirect the output");
        return print(|out| export::write(out, source, filter, format));
    };
    let output = Output::create(path, args.force, &args.file)?;
    let status = write_to(output.file(), |out| export::write(out, source, filter, format))?;
    output.keep().map(|()| status)
}
