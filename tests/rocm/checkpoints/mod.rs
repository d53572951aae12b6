//! `record --start`, `--stop` and `--keep`, and `hiptape control`.

mod anywhere;
mod awkward;
mod frameworks;
mod keeping;
mod soak;
mod windows;

use crate::build::compile;
use crate::harness::{Env, Ran, Recording, hiptape};
use crate::invisible::wait_until;
use hiptape_formats::trace::Trace;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use tempfile::TempDir;

/// The command that has tests/programs/checkpoints/job.hip do these things.
fn job(words: &str) -> Vec<String> {
    let program = compile("hipcc", "tests/programs/checkpoints/job.hip", &["-lroctx64"]);
    [program.to_str().unwrap()].into_iter().chain(words.split(' ')).map(String::from).collect()
}

fn record(options: &str, words: &str) -> Recording {
    Recording::with_options(&options.split(' ').collect::<Vec<_>>(), &job(words), &[])
}

/// The same, and it prints and returns what it does unrecorded.
#[track_caller]
fn record_unnoticed(options: &str, words: &str, env: Env) -> Recording {
    let command = job(words);
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(env.iter().copied())).succeeded();
    let recording = Recording::with_options(&options.split(' ').collect::<Vec<_>>(), &command, env);
    assert_eq!((recording.ran.status, &recording.ran.stdout), (0, &plain.stdout), "{}", recording.ran.stderr);
    recording
}

/// The names of the calls that are no part of a checkpoint, and that no other encloses.
fn own_calls(path: &Path) -> Vec<String> {
    let (trace, mut names) = (Trace::open(path).unwrap(), Vec::new());
    let visited = trace.for_each_call(|call| {
        let is_own = call.depth == 0 && !trace.facts.is_in_checkpoint(&call.entry);
        names.extend(is_own.then(|| trace.model[call.function].name.clone()));
        Ok(())
    });
    visited.map(|()| names).unwrap()
}

fn steps_in(path: &Path) -> usize {
    own_calls(path).iter().filter(|name| *name == "hipGraphLaunch").count()
}

pub fn has_checkpoint(path: &Path) -> bool {
    Trace::open(path).is_ok_and(|trace| trace.facts.has_checkpoint())
}

/// A recording that goes on while the test looks at it.
struct Running {
    recorder: Child,
    stdout: BufReader<ChildStdout>,
    path: PathBuf,
    folder: TempDir,
}

impl Running {
    fn start(options: &str, words: &str, env: Env) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut command) = (folder.path().join("a trace.hiptape"), hiptape());
        command.arg("record").args(options.split_whitespace()).arg("-o").arg(&path).arg("--").args(job(words));
        command.envs(env.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut recorder = command.spawn().unwrap();
        Self { stdout: BufReader::new(recorder.stdout.take().unwrap()), recorder, path, folder }
    }

    fn await_pause(&mut self) {
        assert_eq!((&mut self.stdout).lines().next().unwrap().unwrap(), "paused");
    }

    /// Until the start of the run has been dropped.
    fn await_checkpoint(&self) {
        wait_until(|| has_checkpoint(&self.path));
    }

    fn go_on(&mut self) {
        self.recorder.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    fn control(&self, words: &str) -> Ran {
        let pid = self.recorder.id().to_string();
        Ran::of(hiptape().args(["control", &pid]).args(words.split(' ')).current_dir(&self.folder))
    }

    fn finish(mut self) -> Recording {
        drop(self.recorder.stdin.take());
        let (mut stdout, mut stderr) = Default::default();
        self.stdout.read_to_string(&mut stdout).unwrap();
        self.recorder.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        let status = self.recorder.wait().unwrap().code().unwrap_or(-1);
        Recording { ran: Ran { command: "job".into(), status, stdout, stderr }, path: self.path, folder: self.folder }
    }
}
