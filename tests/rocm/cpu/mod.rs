//! `replay --cpu` and `check`, which run a trace's kernels in the emulator.

mod checking;
mod libraries;
mod replaying;

use crate::build::compile;
use crate::doctor::Findings;
use crate::harness::{Ran, Recording, hiptape};
use std::path::Path;

pub const MODELS: [&str; 3] = ["gfx1100", "gfx90a", "gfx942"];

/// Records a program of tests/programs/cpu on the software GPU of that model.
fn record(program: &str, arguments: &[&str], model: &str, env: &[(&str, &str)]) -> Recording {
    let flags = [&format!("--offload-arch={model}"), "-gline-tables-only"];
    let built = compile("hipcc", &format!("tests/programs/cpu/{program}.hip"), &flags);
    Recording::of(&[&[built.to_str().unwrap()], arguments].concat(), &[&[("SOFTGPU_TARGET", model)], env].concat())
}

/// Runs `check`, and holds its status against its findings. Also gives what it says beside them.
pub fn check(trace: &Path, options: &[&str]) -> (Findings, String) {
    let ran = Ran::of(hiptape().args(["check", "--json"]).args(options).arg(trace));
    (Findings::in_output(&ran, if ran.stderr.contains("Not all kernels") { 3 } else { 0 }), ran.stderr)
}

/// Every kernel runs, none is blamed, and the results are the recorded ones.
#[track_caller]
pub fn assert_passes_check(recording: &Recording) {
    let (findings, summary) = check(&recording.path, &[]);
    findings.are(&[], &[]);
    assert!(summary.contains("agree with the GPU's") && !summary.contains("Not all"), "{summary}");
}
