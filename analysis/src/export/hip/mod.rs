//! A short trace as a C++ program with its data files, for someone who has no hiptape.

mod addresses;
mod arguments;
mod calls;
mod contents;
mod cpp;
mod kernels;
mod main_file;
mod script;
mod selection;
mod survey;

use crate::follow::{Seen, each_call};
use crate::source::Source;
use addresses::Addresses;
use anyhow::{Context, Result, ensure};
use hiptape_formats::api::Library;
use hiptape_formats::ids::{CodeId, Seq, SymbolId, ThreadId};
use hiptape_formats::trace::BlobReader;
use hiptape_state::Stream;
use script::{CallIndex, Script};
use selection::{Choice, Selection};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use survey::Survey;

pub const MAIN_FILE: &str = "main.cpp";

/// The program so far.
struct Program<'a> {
    source: &'a Source,
    folder: &'a Path,
    blobs: BlobReader<'a>,
    survey: Survey,
    /// What comes before HIP starts, and the rest of `main`.
    registrations: Vec<String>,
    script: Script,
    /// The handles and allocations that have a variable.
    declared: BTreeSet<String>,
    codes: BTreeMap<CodeId, String>,
    symbols: BTreeMap<SymbolId, String>,
    addresses: Addresses,
    sharing: contents::Sharing,
    files: usize,
    libraries: BTreeSet<Library>,
    last_calls: BTreeMap<ThreadId, Option<CallIndex>>,
    /// The calls in flight, by their ends.
    exits: BTreeMap<(u64, Seq), calls::Exit>,
    capturing: Vec<Stream>,
    longest_wait_ns: u64,
    /// The status that reported a GPU fault, and when the first call began that never returned.
    fault: Option<String>,
    unfinished_since_ns: Option<u64>,
}

/// Fills an empty folder. Returns the command that builds the program there, and why the trace stops short, if it does.
pub fn write(folder: &Path, source: &Source, calls_libraries: bool) -> Result<(String, Option<String>)> {
    let trace = &source.trace;
    ensure!(!trace.header.light, "the trace holds no buffer contents: it was recorded with --light, or stripped");
    let (mut survey, mut blobs, mut selection) = (Survey::default(), trace.blobs(), Selection::new(calls_libraries));
    let shortfall = each_call(source, |seen| match naming(seen, selection.choose(seen))? {
        Choice::Ignored => Ok(()),
        choice => naming(seen, survey.add(seen, choice, &mut blobs)),
    })?;
    let process = selection.process.context(shortfall.clone().unwrap_or("the trace has no calls to export".into()))?;

    let (mut program, mut selection) = (Program::new(source, folder, survey), Selection::new(calls_libraries));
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

impl<'a> Program<'a> {
    fn new(source: &'a Source, folder: &'a Path, mut survey: Survey) -> Self {
        Self {
            source,
            folder,
            blobs: source.trace.blobs(),
            addresses: Addresses::new(&survey.pageable(), std::mem::take(&mut survey.found)),
            survey,
            registrations: Vec::new(),
            script: Script::default(),
            declared: BTreeSet::new(),
            codes: BTreeMap::new(),
            symbols: BTreeMap::new(),
            sharing: contents::Sharing::default(),
            files: 0,
            libraries: BTreeSet::new(),
            last_calls: BTreeMap::new(),
            exits: BTreeMap::new(),
            capturing: Vec::new(),
            longest_wait_ns: 0,
            fault: None,
            unfinished_since_ns: None,
        }
    }

    fn create(&self, name: &str) -> Result<File> {
        Ok(File::options().write(true).create_new(true).mode(0o600).open(self.folder.join(name))?)
    }
}
