//! Replay's experiments.

mod changing;
mod finding;
mod saving;

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Ran, Recording, hiptape};
use std::path::PathBuf;

fn build(name: &str, flags: &[&str]) -> PathBuf {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    compile("hipcc", &format!("tests/programs/experiments/{name}.hip"), &[&[target.as_str()], flags].concat())
}

/// `bug` is the program's arguments.
fn record(bug: &str) -> Recording {
    let program = build("bugs", &[]);
    Recording::of(&[program.to_str().unwrap()].into_iter().chain(bug.split(' ')).collect::<Vec<_>>(), &[])
}

/// The calls that name a kernel, or a function.
fn calls_of(recording: &Recording, name: &str) -> Vec<u64> {
    let is_it = |call: &serde_json::Value| {
        call["name"] == name || call["name"] == "hipLaunchKernel" && call["kernel"].as_str().unwrap().starts_with(name)
    };
    recording.calls().iter().filter(|call| is_it(call)).map(|call| call["seq"].as_u64().unwrap()).collect()
}

/// Replays in the recording's folder, with the report as text.
fn run(recording: &Recording, options: &[&str]) -> Ran {
    Ran::of(hiptape().arg("replay").arg(&recording.path).args(options).current_dir(recording.folder.path()))
}

#[track_caller]
fn assert_refused(recording: &Recording, options: &[&str], why: &str) {
    let ran = run(recording, options);
    assert!(ran.status == 2 && ran.stderr.contains(why), "{ran:#?}");
}
