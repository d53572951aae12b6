//! The command line: one file for each verb.

mod api;
mod check;
mod control;
mod diff;
mod doctor;
mod dump;
mod explain;
mod export;
mod info;
mod manual;
mod messages;
mod naming;
mod output;
mod reading;
mod record;
mod replay;
mod stats;
mod strip;
mod triage;
mod trim;
mod values;
mod view;

use clap::{CommandFactory, Parser, Subcommand};
use messages::{is_closed_pipe, say};
use std::process::ExitCode;

/// Bad usage or an unreadable file, for every command.
const EXIT_ERROR: u8 = 2;

#[derive(Parser)]
#[command(
    version,
    about,
    after_help = "Example:\n  hiptape record -o run.hiptape -- ./program\n  hiptape view run.hiptape"
)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    Record(record::Args),
    Triage(triage::Args),
    Control(control::Args),
    Doctor(doctor::Args),
    Check(check::Args),
    View(view::Args),
    Replay(replay::Args),
    #[command(name = replay::WORKER_VERB, hide = true)]
    ReplayWorker,
    Info(info::Args),
    Stats(stats::Args),
    Dump(dump::Args),
    Diff(diff::Args),
    Trim(trim::Args),
    Strip(strip::Args),
    Export(export::Args),
    Explain(explain::Args),
    Api(api::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

fn run(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Record(args) => record::run(args),
        Verb::Triage(args) => triage::run(args),
        Verb::Control(args) => control::run(args),
        Verb::Doctor(args) => doctor::run(args),
        Verb::Check(args) => check::run(args),
        Verb::View(args) => view::run(args),
        Verb::Replay(args) => replay::run(args),
        Verb::ReplayWorker => match hiptape_replayer::work()? {},
        Verb::Info(args) => info::run(args),
        Verb::Stats(args) => stats::run(args),
        Verb::Dump(args) => dump::run(args),
        Verb::Diff(args) => diff::run(args),
        Verb::Trim(args) => trim::run(args),
        Verb::Strip(args) => strip::run(args),
        Verb::Export(args) => export::run(args),
        Verb::Explain(args) => explain::run(args),
        Verb::Api(args) => api::run(args),
        Verb::Completions(args) => manual::completions(args, Cli::command()),
        Verb::Man(_) => manual::man(Cli::command()),
    }
}

/// Readers free and allocate megabytes for each chunk. By default glibc hands those back, and faults them in again.
fn keep_freed_memory() {
    // SAFETY: both calls take numbers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
    }
}

fn main() -> ExitCode {
    keep_freed_memory();
    let result = run(Cli::parse().verb);
    output::remove_temporary_files();
    result.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        say(&format!("{error:#}"));
        ExitCode::from(EXIT_ERROR)
    })
}
