//! What the verbs that read a trace share: their options, and their way of printing.

use anyhow::Result;
use hiptape_formats::text::printable;
use hiptape_viewer::filter::Filter;
use hiptape_viewer::report::Form;
use std::io::{BufWriter, Write};
use std::process::ExitCode;

const FILTER_HELP: &str = "\
Keep only what passes all of these terms:
  memcpy  'hip*Async'          a function or a kernel, by a part of its name or a pattern
  name:P  kernel:P  caller:P   only a function; only a kernel; the library that made the call
  thread:1  pid:4711  stream:2  stream:null  library:miopen  uses:dev3
  errors  unfinished
  duration>1ms  time:2s..2.5s  seq:100..200  depth:0
Commas list alternatives (stream:1,2), and ! negates a term";

#[derive(clap::Args)]
pub struct FilterOption {
    /// Keep only what passes, as in 'kernel:gemm duration>1ms'
    #[arg(short, long, value_name = "TERMS", allow_hyphen_values = true, long_help = FILTER_HELP)]
    filter: Vec<Filter>,
}

impl FilterOption {
    pub fn joined(&self) -> Result<Filter> {
        Ok(self.filter.iter().map(Filter::text).collect::<Vec<_>>().join(" ").parse()?)
    }
}

#[derive(clap::Args)]
pub struct FormOption {
    /// Print JSON, one object on each line
    #[arg(long)]
    json: bool,
}

impl FormOption {
    pub fn form(&self) -> Form {
        if self.json { Form::Json } else { Form::Text }
    }
}

/// Writes to stdout. `write` returns why the trace stops short, if it does, which then goes to stderr.
pub fn print(write: impl FnOnce(&mut dyn Write) -> Result<Option<String>>) -> Result<ExitCode> {
    write_to(std::io::stdout().lock(), write)
}

pub fn write_to(out: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<Option<String>>) -> Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let shortfall = write(&mut out)?;
    out.flush()?;
    if let Some(shortfall) = shortfall {
        writeln!(std::io::stderr(), "hiptape: {}", printable(&shortfall))?;
    }
    Ok(ExitCode::SUCCESS)
}
