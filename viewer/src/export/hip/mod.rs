//! A short trace as a C++ program with its data files, for someone who has no hiptape.

mod arguments;
mod calls;
mod cpp;
mod kernels;
mod memory;

use crate::follow::each_call;
use crate::report::info::{command_line, outcome};
use crate::source::Source;
use anyhow::{Context, Result, ensure};
use hiptape_formats::api::Library;
use hiptape_formats::ids::{CodeId, SymbolId, ThreadId};
use hiptape_formats::trace::{BlobReader, Outcome};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub const MAIN_FILE: &str = "main.cpp";
/// Nobody reads more, and compilers take long over it.
const MAX_CALLS: usize = 10_000;

/// The program so far.
struct Program<'a> {
    source: &'a Source,
    folder: &'a Path,
    blobs: BlobReader<'a>,
    /// Whether MIOpen and hipDNN are called, and not the HIP calls that they made.
    calls_libraries: bool,
    /// What comes before the first call, and the rest of `main`.
    prologue: Vec<String>,
    body: Vec<String>,
    /// The handles and allocations that have a variable.
    declared: BTreeSet<String>,
    codes: BTreeMap<CodeId, String>,
    symbols: BTreeMap<SymbolId, String>,
    host: memory::HostMemory,
    libraries: BTreeSet<Library>,
    thread: Option<ThreadId>,
    /// The depth of the call that was written last. What is deeper is its own doing.
    depth: u16,
    calls: usize,
    /// A call has failed for good, so nothing follows.
    has_ended: bool,
}

/// Fills an empty folder. Returns the command that builds the program there, and why the trace stops short, if it does.
pub fn write(folder: &Path, source: &Source, calls_libraries: bool) -> Result<(String, Option<String>)> {
    let trace = &source.trace;
    ensure!(!trace.header.light, "the trace holds no buffer contents: it was recorded with --light, or stripped");
    let (prologue, body, declared, codes, symbols, host, libraries, thread) = Default::default();
    let (blobs, depth, calls, has_ended) = (trace.blobs(), u16::MAX, 0, false);
    let mut program = Program {
        source,
        folder,
        blobs,
        calls_libraries,
        prologue,
        body,
        declared,
        codes,
        symbols,
        host,
        libraries,
        thread,
        depth,
        calls,
        has_ended,
    };
    let shortfall = each_call(source, |seen| {
        let written = program.call(seen);
        written.with_context(|| format!("call {} ({}) cannot be exported", seen.call.seq, seen.function.name))
    })?;
    ensure!(program.calls > 0, "{}", shortfall.as_deref().unwrap_or("the trace has no calls to export"));
    let links = [(Library::Miopen, " -lMIOpen"), (Library::Hipdnn, " -lhipdnn_backend")];
    let links: String =
        links.iter().filter(|(library, _)| program.libraries.contains(library)).map(|(_, flag)| *flag).collect();
    let build = format!("hipcc -std=c++17 {MAIN_FILE} -o reproducer{links}");
    program.create(MAIN_FILE)?.write_all(program.text(&build, shortfall.as_deref()).as_bytes())?;
    program.create("support.h")?.write_all(include_bytes!("support.h"))?;
    Ok((build, shortfall))
}

impl Program<'_> {
    fn create(&self, name: &str) -> Result<File> {
        Ok(File::options().write(true).create_new(true).mode(0o600).open(self.folder.join(name))?)
    }

    fn text(&self, build: &str, shortfall: Option<&str>) -> String {
        let trace = &self.source.trace;
        let mut about = vec![format!("The GPU calls of: {}", command_line(&trace.header.command))];
        about.extend(trace.facts.edits.iter().map(|edit| format!("The trace was {edit}.")));
        about.extend(
            trace.facts.gaps.iter().map(String::as_str).chain(shortfall).map(|gap| format!("Not all is here: {gap}.")),
        );
        if let Some(process) = self.thread.map(|thread| trace.facts.process_of(thread)) {
            about.extend(
                process
                    .devices
                    .iter()
                    .zip(0..)
                    .map(|(it, index)| format!("Device {index}: {}, {}", it.name, it.target)),
            );
            about.extend(process.versions.iter().map(|(library, version)| format!("{} {version}", library.name())));
            about.extend(process.environment.iter().map(|(name, value)| format!("{name}={value}")));
        }
        about.extend([
            String::new(),
            format!("  {build} && ./reproducer"),
            String::new(),
            "It exits with 0 if all is as recorded, 1 if it fails as recorded, and 2 if something differs.".into(),
        ]);
        let mut lines: Vec<_> = about.iter().map(|line| cpp::comment(line).trim_end().to_string()).collect();
        let headers = [
            (Library::Miopen, "#define MIOPEN_BETA_API 1\n#include <miopen/miopen.h>"),
            (Library::Hipdnn, "#include <hipdnn_backend.h>"),
        ];
        lines.extend(
            headers.iter().filter(|(library, _)| self.libraries.contains(library)).map(|(_, text)| text.to_string()),
        );
        lines.extend(
            [
                "#include \"support.h\"",
                "",
                "int main(int argc, char** argv) {",
                "    find_files(argc, argv, __FILE__);",
            ]
            .map(String::from),
        );
        let has_failed = trace.facts.end.is_some_and(|end| end.outcome != Outcome::Exited(0));
        let mut ending = Vec::from_iter(
            has_failed.then(|| cpp::comment(&format!("The recorded command then ended: {}", outcome(trace).1))),
        );
        let status = if has_failed { "failed_calls ? FAILS_AS_RECORDED : SAME" } else { "SAME" };
        ending.push("CHECK(hipDeviceSynchronize());".into());
        ending.push(format!(r#"finish({status}, "the same as recorded: %zu bytes compared", compared_bytes);"#));
        let statements = self
            .prologue
            .iter()
            .map(String::as_str)
            .chain([""])
            .chain(self.body.iter().chain(&ending).map(String::as_str));
        lines.extend(statements.map(|line| format!("    {line}").trim_end().to_string()));
        lines.join("\n") + "\n}\n"
    }
}
