use crate::messages::say;
use crate::output::{Output, name_after};
use anyhow::{Result, ensure};
use hiptape_formats::rewrite::Part;
use hiptape_formats::trace::Trace;
use hiptape_reduce::strip::strip;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

/// Write a copy of a trace without what you do not want to share
///
/// `hiptape info` says what a trace holds. The calls always stay, with their arguments and the kernels' names. Without
/// its contents or its code, a trace can be read but not replayed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hiptape strip run.hiptape --contents --paths --host -o shared.hiptape")]
pub struct Args {
    /// The trace
    file: PathBuf,
    /// The trace to write [default: FILE's name with -stripped]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite that file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    parts: Parts,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to leave out")]
struct Parts {
    /// All of the following
    #[arg(long)]
    all: bool,
    /// The contents of buffers, and the structs among kernels' arguments
    #[arg(long, aliases = ["buffers", "data"])]
    contents: bool,
    /// Code objects, and the sources too
    #[arg(long)]
    code: bool,
    /// What hiprtc compiled: sources, headers, options and logs
    #[arg(long)]
    sources: bool,
    /// The names of roctx ranges and markers
    #[arg(long)]
    ranges: bool,
    /// Call stacks, with the names of the program's functions and files
    #[arg(long)]
    stacks: bool,
    /// The directories in every path. File names stay
    #[arg(long)]
    paths: bool,
    /// Command lines
    #[arg(long)]
    command: bool,
    /// ROCm's environment variables
    #[arg(long, alias = "env")]
    environment: bool,
    /// The host's name
    #[arg(long, aliases = ["hostname", "host-name"])]
    host: bool,
}

impl Parts {
    fn has(&self, part: Part) -> bool {
        self.all
            || match part {
                Part::Contents => self.contents,
                Part::Code => self.code,
                Part::Sources => self.sources || self.code,
                Part::Ranges => self.ranges,
                Part::Stacks => self.stacks,
                Part::Paths => self.paths,
                Part::Command => self.command,
                Part::Environment => self.environment,
                Part::Host => self.host,
            }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let trace = Trace::open(&args.file)?;
    let (parts, rest): (BTreeSet<_>, BTreeSet<_>) = Part::ALL.into_iter().partition(|part| args.parts.has(*part));
    let left: Vec<_> = rest.into_iter().filter(|part| part.is_in(&trace)).collect();
    let options = left.iter().map(|part| format!("--{}", part.name())).collect::<Vec<_>>().join(" ");
    ensure!(!parts.is_empty(), "say what to leave out: --all, or any of {options}");
    let path = args.output.unwrap_or_else(|| name_after(&args.file, "stripped"));
    let output = Output::create(&path, args.force, &args.file)?;
    strip(&trace, output.file(), &parts)?;
    output.keep()?;
    say(&format!(
        "wrote {}{}",
        path.display(),
        if left.is_empty() { String::new() } else { format!(", which still has {options}") }
    ));
    if parts.contains(&Part::Paths) && left.iter().any(|part| matches!(part, Part::Code | Part::Sources)) {
        say("code and sources can name their own files; --code leaves them out");
    }
    crate::reading::mention_beginning(&trace, &args.file);
    trace.passed_over().iter().for_each(|notice| say(&format!("{notice}, which the copy lacks")));
    trace.shortfall().iter().for_each(|shortfall| say(shortfall));
    Ok(ExitCode::SUCCESS)
}
