//! A short trace as a C++ program with its data files, for someone who has no hiptape.

mod addresses;
mod arguments;
mod body;
mod calls;
mod contents;
mod cpp;
mod kernels;
mod lookahead;
mod main_file;
mod program;
mod selection;
mod sharing;

pub use main_file::MAIN_FILE;

use crate::follow::{Seen, each_call};
use crate::source::Source;
use anyhow::{Context, Result, ensure};
use lookahead::Lookahead;
use program::Program;
use selection::{Choice, Selection};
use std::path::Path;

/// Fills an empty folder. Returns the command that builds the program there, and why the trace stops short, if it does.
pub fn write(folder: &Path, source: &Source, calls_libraries: bool) -> Result<(String, Option<String>)> {
    let trace = &source.trace;
    ensure!(!trace.header.light, "the trace holds no buffer contents: it was recorded with --light, or stripped");
    let (mut lookahead, mut blobs, mut selection) =
        (Lookahead::default(), trace.blobs(), Selection::new(calls_libraries));
    let shortfall = each_call(source, |seen| match naming(seen, selection.choose(seen))? {
        Choice::Ignored => Ok(()),
        choice => naming(seen, lookahead.add(seen, choice, &mut blobs)),
    })?;
    let process = selection.process.context(shortfall.clone().unwrap_or("the trace has no calls to export".into()))?;

    let (mut program, mut selection) = (Program::new(source, folder, lookahead), Selection::new(calls_libraries));
    program.register()?;
    each_call(source, |seen| {
        program.leave_until(seen.call.start_ns)?;
        match selection.choose(seen)? {
            Choice::Ignored => Ok(()),
            choice => naming(seen, program.enter(seen, choice)),
        }
    })?;
    program.leave_until(u64::MAX)?;
    Ok((program.write_main(process, shortfall.as_deref())?, shortfall))
}

fn naming<T>(seen: &Seen, result: Result<T>) -> Result<T> {
    result.with_context(|| format!("call {} ({}) cannot be exported", seen.call.seq, seen.function.name))
}
