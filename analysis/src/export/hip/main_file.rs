//! Puts main.cpp and its header together.

use super::cpp;
use super::program::Program;
use crate::report::info::{command_line, outcome};
use anyhow::Result;
use hiptape_formats::api::Library;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::Outcome;
use std::io::Write;

pub const MAIN_FILE: &str = "main.cpp";

/// Each with what includes it, and what links it.
const LIBRARIES: [(Library, &str, &str); 2] = [
    (Library::Miopen, "#define MIOPEN_BETA_API 1\n#include <miopen/miopen.h>", " -lMIOpen"),
    (Library::Hipdnn, "#include <hipdnn_backend.h>", " -lhipdnn_backend"),
];
/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, of which a process dies by its own doing.
const CRASHES: [i32; 6] = [4, 5, 6, 7, 8, 11];
/// A call that had waited less when its process was killed was merely interrupted.
const MIN_HANG_NS: u64 = 250_000_000;

impl Program<'_> {
    /// Returns the command that builds it.
    pub(super) fn write_main(mut self, process: ProcessId, shortfall: Option<&str>) -> Result<String> {
        let libraries = || LIBRARIES.iter().filter(|(library, ..)| self.libraries.contains(library));
        let links: String = libraries().map(|(_, _, link)| *link).collect();
        let build = format!("hipcc -std=c++17 {MAIN_FILE} -o reproducer{links}");
        let mut lines = self.about(process, &build, shortfall);
        lines.extend(libraries().map(|(_, include, _)| include.to_string()));
        lines.extend(["#include \"support.h\"", "", "int main(int argc, char** argv) {"].map(String::from));

        // ROCm may have aborted before any call could report the fault.
        let has_faulted = self.source.trace.facts.faults.iter().any(|fault| fault.process == process);
        self.fault = self.fault.or(has_faulted.then(|| "hipErrorIllegalAddress".into()));
        let (body, has_threads) = std::mem::take(&mut self.body).lines();
        let statements = [self.prologue(), vec![String::new()], body, self.epilogue()].concat();
        lines.extend(statements.iter().map(|line| format!("    {line}").trim_end().to_string()));
        self.create(MAIN_FILE)?.write_all((lines.join("\n") + "\n}\n").as_bytes())?;

        let mut support = vec![
            include_str!("support/basics.h"),
            include_str!("support/addresses.h"),
            include_str!("support/buffers.h"),
        ];
        support.extend(self.sharing.is_used.then_some(include_str!("support/shared.h")));
        support.extend(has_threads.then_some(include_str!("support/threads.h")));
        self.create("support.h")?.write_all(support.join("\n").as_bytes())?;
        Ok(build)
    }

    fn about(&self, process: ProcessId, build: &str, shortfall: Option<&str>) -> Vec<String> {
        let trace = &self.source.trace;
        let process = &trace.facts.processes[process.index()];
        let mut about = vec![format!("The GPU calls of: {}", command_line(&trace.header.command))];
        about.extend(trace.facts.edits.iter().map(|edit| format!("The trace was {edit}.")));
        about.extend(
            trace.facts.gaps.iter().map(String::as_str).chain(shortfall).map(|gap| format!("Not all is here: {gap}.")),
        );
        let devices = process.devices.iter().zip(0..);
        about.extend(devices.map(|(it, index)| format!("Device {index}: {}, {}", it.name, it.target)));
        about.extend(process.versions.iter().map(|(library, version)| format!("{} {version}", library.name())));
        about.extend(process.environment.iter().map(|(name, value)| format!("{name}={value}")));
        about.extend([
            String::new(),
            format!("  {build} && ./reproducer"),
            String::new(),
            "It exits with 0 if all is as recorded, 1 if it fails as recorded, 2 if something differs, and 3 if it cannot tell."
                .into(),
        ]);
        about.iter().map(|line| cpp::comment(line).trim_end().to_string()).collect()
    }

    /// As a shell gives it.
    fn exit_status(&self) -> i32 {
        self.source.trace.facts.end.map_or(0, |end| match end.outcome {
            Outcome::Exited(status) => status,
            Outcome::Killed(signal) => signal.saturating_add(128),
        })
    }

    fn has_crashed(&self) -> bool {
        CRASHES.contains(&self.exit_status().saturating_sub(128))
    }

    fn prologue(&self) -> Vec<String> {
        let mut lines = vec!["find_files(argc, argv, __FILE__);".to_string()];
        match &self.fault {
            Some(fault) => lines.push(format!("recorded_fault = {fault};")),
            None if self.has_crashed() => {}
            None => lines.push("expect_no_abort();".into()),
        }
        if let Some(gap) = self.source.trace.facts.gaps.first() {
            lines.push(format!("doubt = {};", cpp::string(format!("not all was recorded: {gap}").as_bytes())));
        }
        lines.extend(self.registrations.iter().cloned());
        let run = if self.lookahead.hides_addresses { "IN_FIRST_RUN" } else { "IN_SECOND_RUN" };
        lines.push(format!("keep_addresses({run}, {{"));
        for (device, ranges) in &self.lookahead.layout {
            let device = device.map_or("HOST".into(), |device| device.to_string());
            lines.extend(
                ranges.iter().map(|it| format!("    {{{:#x}, {:#x}, {device}}},", it.start, it.end - it.start)),
            );
        }
        lines.push("});".into());
        if self.sharing.is_used {
            lines.push(format!("answer_stalled_kernels({});", cpp::seconds(self.longest_wait_ns)));
        }
        lines.extend(self.addresses.pageable_declarations());
        lines
    }

    fn epilogue(&self) -> Vec<String> {
        let (trace, has_failed) = (&self.source.trace, self.exit_status() != 0);
        let mut lines = Vec::new();
        lines.extend(
            has_failed.then(|| cpp::comment(&format!("The recorded command then ended: {}", outcome(trace).1))),
        );
        let waited_ns = self.unfinished_since_ns.map(|since_ns| trace.duration_ns().saturating_sub(since_ns));
        let differs = r#"differs("the call that never returned did here");"#;
        match waited_ns {
            Some(_) if self.fault.is_some() => {}
            Some(_) if self.has_crashed() => return [lines, vec![differs.into()]].concat(),
            Some(waited_ns @ MIN_HANG_NS..) => {
                lines.push(cpp::comment("If it took about as long here, the job was only slow."));
                lines.push(format!("if (seconds() - hanging_since < {}) {differs}", cpp::seconds(waited_ns / 4)));
            }
            _ => {}
        }
        let status = if has_failed { "failed_calls ? FAILS_AS_RECORDED : SAME" } else { "SAME" };
        if self.fault.is_some() {
            lines.push("GIVES(recorded_fault, hipDeviceSynchronize());".into());
            return lines;
        }
        lines.extend(self.capturing.is_empty().then(|| "CHECK(hipDeviceSynchronize());".into()));
        lines.extend(self.sharing.is_used.then(|| "check_that_all_was_in_step();".into()));
        lines.push(format!("finish_as_recorded({status});"));
        lines
    }
}
