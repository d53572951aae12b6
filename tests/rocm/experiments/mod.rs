//! Replay's experiments, and what it makes of doubtful and of hostile traces.

mod changing;
mod finding;
mod host_memory;
mod lifetimes;
mod orders;
mod saving;
mod strangers;
mod training;

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Ran, Recording, hiptape};
use hiptape_formats::rewrite::{Draft, Rewriter};
use hiptape_formats::trace::{Call, Trace};
use std::fs::File;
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

/// A copy of the trace, with the first call of a function changed.
fn rewritten(recording: &Recording, function: &str, change: impl FnOnce(&mut Draft)) -> PathBuf {
    let mut change = Some(change);
    let path = rewritten_with(recording, |trace, call| {
        if let Some(change) = change.take_if(|_| trace.model[call.function].name == function) {
            change(call)
        }
    });
    assert!(change.is_none(), "the trace has no {function}");
    path
}

pub fn rewritten_with(recording: &Recording, mut change: impl FnMut(&Trace, &mut Draft)) -> PathBuf {
    let (trace, path) = (Trace::open(&recording.path).unwrap(), recording.folder.path().join("rewritten.hiptape"));
    let mut copy = Rewriter::new(&trace, File::create(&path).unwrap(), &trace.header, &trace.facts).unwrap();
    let each_call = |call: Call| {
        let mut draft = Draft::from(call);
        change(&trace, &mut draft);
        copy.copy(draft.view()).map(drop)
    };
    trace.for_each_call(each_call).unwrap();
    copy.finish().unwrap();
    path
}
