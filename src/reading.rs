//! What the verbs that read a trace share: their options, and their way of printing.

use anyhow::{Context, Result, ensure};
use hiptape_analysis::filter::Filter;
use hiptape_analysis::report::{Form, info};
use hiptape_analysis::source::Source;
use hiptape_formats::trace::Trace;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

const FILTER_HELP: &str = "\
Keep only what passes all of these terms:
  memcpy  'hip*Async'          a function or a kernel, by a part of its name or a pattern
  'void fold<int, 4>(int*)'    a kernel, named as hiptape prints it
  name:P  kernel:P  caller:P   only a function; only a kernel; the library that made the call
  thread:1  pid:4711  stream:2  stream:null  library:miopen  uses:dev3
  range:P                      what lies inside a roctx range
  where:train.py:21            what a line of the program made
  errors  unfinished
  checkpoint                   the calls that a trace of a run's end begins with
  duration>1ms  time:2s..2.5s  seq:100..200  depth:0
Commas list alternatives (stream:1,2), and ! negates a term";

#[derive(clap::Args)]
pub struct FilterOption {
    /// Keep only what passes, as in 'kernel:gemm duration>1ms'
    #[arg(short, long, value_name = "TERMS", allow_hyphen_values = true, long_help = FILTER_HELP)]
    filter: Vec<Filter>,
    #[command(flatten)]
    pub process: ProcessOption,
}

impl FilterOption {
    /// Without the choice of a process.
    pub fn terms(&self) -> Filter {
        self.filter.iter().cloned().fold(Filter::default(), Filter::and)
    }

    pub fn names_processes(&self) -> bool {
        !self.process.process.is_empty()
    }

    pub fn joined(&self, sources: &[Source]) -> Result<Filter> {
        let pids = self.process.pids(&sources.iter().map(|source| &source.trace).collect::<Vec<_>>())?;
        let pids: Vec<_> = pids.iter().flatten().map(u32::to_string).collect();
        let terms = self.terms();
        Ok(if pids.is_empty() { terms } else { format!("pid:{}", pids.join(",")).parse::<Filter>()?.and(terms) })
    }
}

#[derive(clap::Args)]
pub struct ProcessOption {
    /// Only this process: its pid, or its number in `hiptape info`. Several traces can each have their own, as in 1,2
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    process: Vec<u32>,
}

impl ProcessOption {
    /// `None` stands for all. A process keeps its pid through an exec, so several of the trace's may have it.
    pub fn pid(&self, trace: &Trace) -> Result<Option<u32>> {
        self.pid_of(trace, 0, 1)
    }

    /// The same for one of several traces, which are not all open at once.
    pub fn pid_of(&self, trace: &Trace, index: usize, count: usize) -> Result<Option<u32>> {
        ensure!([0, 1, count].contains(&self.process.len()), "--process takes one process for each trace");
        self.process.iter().cycle().nth(index).map(|&chosen| find_pid(trace, chosen)).transpose()
    }

    pub fn pids(&self, traces: &[&Trace]) -> Result<Vec<Option<u32>>> {
        traces.iter().enumerate().map(|(index, trace)| self.pid_of(trace, index, traces.len())).collect()
    }
}

fn find_pid(trace: &Trace, chosen: u32) -> Result<u32> {
    const LISTED: usize = 16;
    let pids = || trace.facts.processes.iter().map(|process| process.pid);
    let by_number = || pids().nth((chosen as usize).checked_sub(1)?);
    pids().find(|&pid| pid == chosen).or_else(by_number).with_context(|| {
        let listed: Vec<_> = pids().take(LISTED).map(|pid| pid.to_string()).collect();
        let more = if pids().len() > LISTED { ", and more that `hiptape info` lists" } else { "" };
        let listed = if listed.is_empty() { "none".into() } else { listed.join(", ") };
        format!("the trace has no process {chosen}; it has {listed}{more}")
    })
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

pub fn open(path: &Path) -> Result<Source> {
    Source::open(path).inspect(mention_passed_over)
}

/// A later release may have put things in the trace that this one cannot show.
pub fn mention_passed_over(source: &Source) {
    source.trace.passed_over().iter().for_each(|notice| crate::messages::say(notice));
    mention_beginning(&source.trace, &source.path);
}

pub fn mention_beginning(trace: &Trace, path: &Path) {
    info::beginning(trace).iter().for_each(|text| crate::messages::say(&format!("{} begins {text}", path.display())));
}

/// Writes to stdout. `write` returns why the trace stops short, if it does, which then goes to stderr.
pub fn print(write: impl FnOnce(&mut dyn Write) -> Result<Option<String>>) -> Result<ExitCode> {
    write_to(std::io::stdout().lock(), write)
}

pub fn write_to(out: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<Option<String>>) -> Result<ExitCode> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let shortfall = write(&mut out)?;
    out.flush()?;
    shortfall.iter().for_each(|shortfall| crate::messages::say(shortfall));
    Ok(ExitCode::SUCCESS)
}
