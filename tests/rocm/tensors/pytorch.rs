//! PyTorch's CPU build, on pinned memory, with a custom operator that launches a HIP kernel.

use super::doctor::assert_lines;
use super::python;
use crate::build::{NATIVE_TARGET, compile};
use crate::doctor::Findings;
use crate::harness::{Ran, Recording, assert_contains};
use std::path::Path;
use std::process::Command;

fn command(habit: &str) -> Vec<String> {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("pythons/torch");
    let (prefix, target) = (prefix.display(), format!("--offload-arch={}", *NATIVE_TARGET));
    let flags = [&target, "-shared", "-fPIC", &format!("-I{prefix}/include"), &format!("-Wl,{prefix}/lib/libc10.so")];
    let library = compile("hipcc", "tests/programs/tensors/torch_pool.hip", &flags);
    let mut command = python("tensors/in_torch.py", habit);
    command[0] = format!("{prefix}/bin/python3");
    command.push(library.to_str().unwrap().into());
    command
}

fn record(habit: &str) -> Recording {
    Recording::with_options(&["--tensors"], &command(habit), &[])
}

#[test]
#[ignore = "needs ROCm"]
fn full_pytorch_trains_the_same_with_tensors_and_is_not_blamed() {
    let (command, recording) = (command(""), record(""));
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..])).succeeded();
    assert_eq!((recording.ran.stdout.as_str(), recording.ran.stderr.lines().count()), (plain.stdout.as_str(), 1));
    assert_contains(&recording.read(&["dump"]), r#"size=512, type="float32", shape=[8, 16], rank=2, op="linear""#);
    Findings::of(&recording.path, &[]).are(&[], &[]);
    recording.replay(&["--guard"], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn full_pytorchs_mistakes_are_found_by_tensor() {
    let found = Findings::of(&record("stale").path, &[]).are(&["use-after-free"], &[]);
    let finding = found.says("use-after-free", &["kernel twice (#_) was handed tensor"]);
    assert_contains(&finding["details"].to_string(), "f32[8,16] from ones");
    assert_lines(finding, "in_torch.py", ["# allocated", "# freed", "# used"]);
    record("overrun").replay(&["--guard"], &[]).is("diverged").says("which has 400 bytes: from offset 40");
}
