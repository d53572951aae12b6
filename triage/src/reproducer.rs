//! Makes the smallest trace in which the cause is still found, with nothing private in it, and a program of that.

use crate::investigation::Triage;
use crate::judge::Judge;
use crate::lab::Lab;
use crate::lead::Method;
use crate::survey::Survey;
use anyhow::{Result, ensure};
use hiptape_analysis::doctor::command_line;
use hiptape_analysis::source::Source;
use hiptape_analysis::{export, units};
use hiptape_reduce::strip::anonymous::{self, Held};
use hiptape_reduce::strip::places::Places;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

pub const TRACE_FILE: &str = "reproducer.hiptape";
/// Nobody attaches a larger one to a report.
const MAX_SIZE: u64 = 1 << 30;
/// A hang has been waited for in full once. Smaller traces get this long.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Reproducer {
    pub(crate) calls: u64,
    pub(crate) work_calls: u64,
    pub(crate) size: u64,
    pub(crate) held: Held,
    /// The commands that were seen to show the cause in it.
    pub(crate) commands: Vec<String>,
    /// The program's folder and the command that builds it there, or why there is none.
    pub(crate) program: Result<(String, String), String>,
}

/// The host's name, command lines and folders that nothing in the folder may hold.
pub(crate) fn places(source: &Source, triage: &Triage) -> Places {
    let leads = triage.cause.iter().map(|cause| &cause.lead).chain(&triage.others);
    let files = leads.filter_map(|lead| lead.finding.inside.as_ref()?.file.as_deref());
    Places::of(&source.trace, files.chain(source.path.to_str()))
}

/// Writes the trace into `folder`, and the program into the folder `program` inside that. An error says why there is none.
pub fn write(lab: &Lab, source: &Source, triage: &Triage, folder: &Path, program: &str) -> Result<Reproducer> {
    let has_failure = triage.cause.is_some() || triage.has_failed || !triage.others.is_empty();
    ensure!(has_failure && source.trace.call_count() > 0, "there is nothing to reproduce");
    let mut lab = lab.with_options(|options| {
        (options.cpu, options.hang_timeout) = (triage.is_on_cpu, options.hang_timeout.min(BRIEF_TIMEOUT))
    });
    let (title, started) =
        (if triage.cause.is_some() { "shrinking the trace" } else { "copying the trace" }, Instant::now());
    lab.watcher.begins(title);
    let mut judge = triage.cause.as_ref().map(|cause| {
        let (cause, is_failure) = (&cause.lead, cause.is_linked || matches!(cause.lead.method, Method::Doctor { .. }));
        // Which call of a deadlock blocks is a matter of timing, so a replay is no judge of one.
        let is_failure = is_failure && !cause.is_held_up();
        let known = triage.others.iter().chain([cause]).collect();
        Judge { lab: lab.within(lab.time_left() / 4 * 3), cause, known, must_fail: triage.is_reproduced && is_failure }
    });
    let small = judge.as_ref().and_then(|judge| judge.smallest(source, triage.isolated.as_ref()).ok()?);
    let small_source = small.as_ref().map(|file| Source::open(file.path())).transpose()?;
    let (trace, path) = (&small_source.as_ref().unwrap_or(source).trace, folder.join(TRACE_FILE));
    let written = (|| {
        ensure!(trace.size() <= MAX_SIZE, "the trace has {}, and could not be shrunk", units::size(trace.size()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        anonymous::write(trace, file, &places(source, triage))
    })();
    let held = written.inspect_err(|error| {
        _ = std::fs::remove_file(&path);
        lab.watcher.ends(title, &format!("{error:#}"), started.elapsed());
    })?;

    let (own, mut commands) = (Source::open(&path)?, Vec::new());
    let command = |arguments: &str| command_line(TRACE_FILE.as_ref(), arguments);
    if let Some(judge) = &mut judge {
        std::mem::swap(&mut judge.lab, &mut lab);
        let on_cpu = |arguments: String| match triage.is_on_cpu && arguments.starts_with("replay") {
            true => arguments + " --cpu",
            false => arguments,
        };
        if judge.finds(&own)?.is_some() {
            commands.extend(judge.must_fail.then(|| command(&on_cpu("replay".into()))));
            commands.push(command(&on_cpu(judge.cause.method.command())));
        }
    }
    let (calls, work_calls) = (own.trace.call_count(), Survey::of(&own)?.work_calls);
    let outcome = format!("{}, from {}", units::counted(calls, "call"), units::count(source.trace.call_count()));
    lab.watcher.ends(title, &outcome, started.elapsed());
    let program = write_program(&own, &folder.join(program)).map(|build| (program.into(), build));
    let program = program.map_err(|error| format!("{error:#}"));
    Ok(Reproducer { calls, work_calls, size: own.trace.size(), held, commands, program })
}

fn write_program(source: &Source, folder: &Path) -> Result<String> {
    std::fs::create_dir(folder)?;
    let written = export::hip::write(folder, source, true).map(|(build, _)| build);
    written.inspect_err(|_| _ = std::fs::remove_dir_all(folder))
}

impl Reproducer {
    /// `9 calls, of which 3 queue work, in 12 KiB`
    pub(crate) fn extent(&self) -> String {
        let (calls, size) = (units::counted(self.calls, "call"), units::size(self.size));
        format!(
            "{calls}, of which {} queue{} work, in {size}",
            units::count(self.work_calls),
            if self.work_calls == 1 { "s" } else { "" }
        )
    }

    /// What of the user's it still holds.
    pub(crate) fn holds(&self) -> String {
        let Held { uploaded_bytes, result_bytes, code_objects, code_bytes, .. } = self.held;
        let [inputs, results, code] = [uploaded_bytes, result_bytes, code_bytes].map(units::size);
        format!(
            "{inputs} of the program's input data, {results} of its results, the calls' arguments, and {} ({code}) with \
             the names and machine code of their kernels",
            units::counted(code_objects, "code object")
        )
    }
}
