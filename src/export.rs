use crate::output::{Output, OutputFolder};
use crate::reading::{FilterOption, print, write_to};
use anyhow::{Context, Result, ensure};
use hiptape_analysis::export;
use hiptape_analysis::source::Source;
use hiptape_replayer::Level;
use hiptape_viewer::diagram::dot;
use std::io::{IsTerminal, Write};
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
    /// A rocblas-bench command for each distinct problem of rocBLAS or hipBLAS
    RocblasBench,
    /// A hipblaslt-bench command for each distinct product of hipBLASLt
    HipblasltBench,
    /// A trimmed trace as a C++ program with its data, in the directory that -o names
    Hip,
}

/// Convert a trace for other tools
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape export run.hiptape --format perfetto -o run.pftrace")]
pub struct Args {
    /// The trace
    file: PathBuf,
    #[arg(long, ignore_case = true)]
    format: Format,
    /// Write to this file instead of stdout, or into this directory
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite that file if it exists
    #[arg(long)]
    force: bool,
    /// For `hip`: call MIOpen and hipDNN, or make the HIP calls that they made [default: library]
    #[arg(long, value_name = "hip|library")]
    level: Option<Level>,
    #[command(flatten)]
    filter: FilterOption,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let source = Source::open(&args.file)?;
    crate::reading::mention_passed_over(&source);
    let filter = args.filter.joined(std::slice::from_ref(&source))?;
    ensure!(args.level.is_none() || args.format == Format::Hip, "--level goes with --format hip");
    let format = match args.format {
        Format::Dot => None,
        Format::Hip => {
            ensure!(filter.is_empty(), "a program needs all of its calls: choose them with `hiptape trim`");
            return write_program(&source, &args);
        }
        Format::Perfetto => Some(export::Format::Perfetto),
        Format::Chrome => Some(export::Format::Chrome),
        Format::Csv => Some(export::Format::Csv),
        Format::MiopenDriver => Some(export::Format::MiopenDriver),
        Format::RocblasBench => Some(export::Format::RocblasBench),
        Format::HipblasltBench => Some(export::Format::HipblasltBench),
    };
    let write = |out: &mut dyn Write| match format {
        Some(format) => export::write(out, source, filter, format),
        None => dot::write(out, source, filter),
    };
    let Some(path) = args.output.as_ref().filter(|path| path.as_os_str() != "-") else {
        let is_unreadable = args.format == Format::Perfetto && std::io::stdout().is_terminal();
        ensure!(!is_unreadable, "Perfetto's format is binary; give -o FILE, or redirect the output");
        return print(write);
    };
    let output = Output::create(path, args.force, &args.file)?;
    let status = write_to(output.file(), write)?;
    output.keep().map(|()| status)
}

fn write_program(source: &Source, args: &Args) -> Result<ExitCode> {
    let path = args
        .output
        .as_ref()
        .filter(|path| path.as_os_str() != "-")
        .context("a program is several files; give -o DIR")?;
    let folder = OutputFolder::create(path, args.force, &args.file)?;
    let (build, shortfall) = export::hip::write(folder.partial(), source, args.level != Some(Level::Hip))?;
    folder.keep()?;
    crate::messages::say(&format!(
        "wrote {}; build it there with: {build}",
        path.join(export::hip::MAIN_FILE).display()
    ));
    shortfall.iter().for_each(|shortfall| crate::messages::say(shortfall));
    Ok(ExitCode::SUCCESS)
}
