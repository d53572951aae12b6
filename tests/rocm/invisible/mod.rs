//! The program cannot tell that it is being recorded.

mod company;
mod habits;
mod privacy;

use crate::build::{compile, rocm_library};
use crate::harness::{Env, Ran, Recording};
use hiptape_formats::trace::Trace;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// One in tests/programs/recorder that needs no kernel, and so no hipcc.
pub fn c_program(name: &str, flags: &[&str]) -> PathBuf {
    let folder = rocm_library("libamdhip64.so").parent().unwrap().display().to_string();
    let places = [format!("-I{folder}/../include"), format!("-L{folder}")];
    compile("gcc", &format!("tests/programs/recorder/{name}"), &[&[places[0].as_str(), &places[1]], flags].concat())
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn habit(name: &str) -> [PathBuf; 2] {
    [compile("hipcc", "tests/programs/recorder/habits.hip", &[]), name.into()]
}

/// Records a command that succeeds, with the same output as unrecorded, and nothing to say but where the trace is.
#[track_caller]
fn unnoticed(command: &[impl AsRef<OsStr>], env: Env) -> Recording {
    let run = || Ran::of(Command::new(&command[0]).args(&command[1..]).envs(env.iter().copied()));
    // Unrecorded, HIP 7.2 itself can crash as it shuts down. tests/programs/timing/late_exit.c shows how.
    let plain = Some(run()).filter(|ran| ran.status != 128 + libc::SIGSEGV).unwrap_or_else(run).succeeded();
    let recording = Recording::of(command, env);
    let Ran { status, stdout, stderr, .. } = &recording.ran;
    let (own, _) = stderr.rsplit_once("hiptape: wrote ").unwrap();
    assert_eq!((*status, stdout, own), (0, &plain.stdout, plain.stderr.as_str()));
    recording
}

/// The program's own calls of a function that returned, and how many threads and processes made them.
fn count(recording: &Recording, function: &str) -> [usize; 3] {
    let (trace, mut threads) = (Trace::open(&recording.path).unwrap(), Vec::new());
    let visited = trace.for_each_call(|call| {
        let called = &trace.model[call.function];
        threads.extend(
            (called.name == function && call.depth == 0 && call.result(called).is_some()).then_some(call.thread),
        );
        Ok(())
    });
    visited.unwrap();
    let processes = threads.iter().map(|thread| trace.facts.threads[thread.index()].process);
    [threads.len(), BTreeSet::from_iter(&threads).len(), BTreeSet::from_iter(processes).len()]
}
