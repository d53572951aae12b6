//! `diff`, `trim`, `strip` and `export --format hip`, on real recordings.

mod diff;
pub mod export;
mod stored;
mod strip;
mod trim;
mod trim_from;

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Env, Ran, Recording, hiptape};
use serde_json::Value;
use std::path::{Path, PathBuf};

pub fn build(name: &str, flags: &[&str]) -> PathBuf {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    compile("hipcc", &format!("tests/programs/tools/{name}.hip"), &[&[target.as_str()], flags].concat())
}

fn calls(trace: &Path) -> Vec<Value> {
    let dump = Ran::of(hiptape().args(["dump", "--json"]).arg(trace)).succeeded().stdout;
    dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The seq of the last call of a function, or the last that ran a kernel, of this name.
fn last(recording: &Recording, name: &str) -> String {
    let runs_it =
        |call: &Value| call["work"].as_array().is_some_and(|work| work.iter().any(|work| work["name"] == name));
    let found = recording.calls().into_iter().rfind(|call| {
        call["name"] == name
            || runs_it(call)
            || call["kernel"].as_str().is_some_and(|kernel| kernel.starts_with(name) && call["result"] != "hipSuccess")
    });
    found.unwrap_or_else(|| panic!("nothing is named {name}"))["seq"].to_string()
}

/// Runs `trim`, and returns the new trace too.
fn trim(recording: &Recording, options: &[&str]) -> (PathBuf, Ran) {
    trim_in(recording, options, &[])
}

fn trim_in(recording: &Recording, options: &[&str], env: Env) -> (PathBuf, Ran) {
    let path = recording.folder.path().join("trimmed.hiptape");
    let ran = Ran::of(
        hiptape()
            .args(["trim", "--force", "-o"])
            .args([&path, &recording.path])
            .args(options)
            .envs(env.iter().copied()),
    );
    (path, ran)
}

fn only(recording: &Recording, name: &str) -> PathBuf {
    let (path, ran) = trim(recording, &["--only", &last(recording, name)]);
    ran.succeeded();
    path
}
