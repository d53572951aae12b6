//! Tensor events reach the trace, and change nothing else.

use super::{python, record_cupy, record_pool};
use crate::build::compile;
use crate::doctor::Findings;
use crate::frameworks::VARIABLES;
use crate::harness::{Ran, Recording, assert_contains, checkout, hiptape, replay};
use std::process::Command;

#[test]
#[ignore = "needs ROCm"]
fn the_header_needs_nothing_linked() {
    assert!(std::fs::read_to_string(checkout().join("include/hiptape_tensors.h")).unwrap().lines().count() < 40);
    for flags in [["-fPIE", "-pie"], ["-fno-pic", "-no-pie"]] {
        let flags = [&flags[..], &["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]].concat();
        let program = compile("gcc", "tests/programs/tensors/plain.c", &flags);
        assert_eq!(Ran::of(&mut Command::new(&program)).succeeded().stdout, "done\n");
        let recording = Recording::of(&[program], &[]);
        let names: Vec<_> = recording.calls().iter().map(|call| call["name"].clone()).collect();
        assert_eq!(names, ["hiptapeTensorAllocated", "hiptapeTensorFreed", "hiptapeTensorReleased"]);
        assert_contains(&recording.read(&["dump"]), "\"f32\"");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn the_other_verbs_pass_over_tensor_events() {
    let [recording, again] = [(); 2].map(|()| record_pool("freed-reused"));
    recording.replay(&[], &[]).is("match");
    Ran::of(hiptape().arg("diff").args([&recording.path, &again.path])).succeeded();
    let out = |name: &str| recording.folder.path().join(name);
    for format in ["hip", "perfetto", "chrome", "csv"] {
        recording.read(&["export", "--format", format, "-o", out(format).to_str().unwrap()]);
    }
    recording.read(&["strip", "--stacks", "-o", out("stripped").to_str().unwrap()]);
    replay(&out("stripped"), &[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn full_cupy_trains_the_same_with_tensors_and_is_not_blamed() {
    let command = python("frameworks/in_cupy.py", "");
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(VARIABLES.iter().copied())).succeeded();
    let recording = Recording::with_options(&["--tensors"], &command, &VARIABLES);
    assert_eq!((recording.ran.stdout.as_str(), recording.ran.stderr.lines().count()), (plain.stdout.as_str(), 1));
    assert_contains(&recording.read(&["dump", "--filter", "library:tensors"]), "\"float32\"");
    Findings::of(&recording.path, &[]).are(&[], &[]);
    recording.replay(&["--guard"], &VARIABLES).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn blocks_that_are_held_back_fail_no_allocation_and_change_no_account() {
    let command = python("tensors/in_cupy.py", "accounts");
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(VARIABLES.iter().copied())).succeeded();
    assert_contains(&plain.stdout, "Out of memory allocating 4,194,304 bytes");
    let recording = record_cupy("accounts");
    assert_eq!((recording.ran.stdout.as_str(), recording.ran.stderr.lines().count()), (plain.stdout.as_str(), 1));
    Findings::of(&recording.path, &[]).are(&[], &[]);
    assert_eq!(record_cupy("budget").ran.stdout, format!("{}\n", 256 + 16));
}

#[test]
#[ignore = "needs ROCm"]
fn the_users_sitecustomize_still_runs_and_a_failure_is_told() {
    let folder = tempfile::tempdir().unwrap();
    let env = [("PYTHONPATH", folder.path().to_str().unwrap())];
    let script = "import sys, cupy; print(sys.path, type(cupy.__loader__), 'sitecustomize' in sys.modules)";
    let command = ["python3", "-B", "-c", script];
    // It is the user's own module of that name, which has nothing of CuPy's.
    std::fs::write(folder.path().join("cupy.py"), "").unwrap();
    std::fs::write(folder.path().join("sitecustomize.py"), "print('customized')").unwrap();
    let plain = Ran::of(Command::new(command[0]).args(&command[1..]).envs(env)).succeeded();
    let ran = Recording::with_options(&["--tensors"], &command, &env).ran.succeeded();
    assert!(ran.stdout.starts_with("customized\n") && ran.stdout == plain.stdout, "{ran:#?}");
    assert_contains(
        &ran.stderr,
        "hiptape: the program goes on, but the tensors of CuPy are not recorded: AttributeError",
    );

    let ran = Recording::with_options(&["--tensors"], &["python3", "-I", "-c", "pass"], &[]).ran.succeeded();
    assert_contains(&ran.stderr, "hiptape: no tensor was recorded");
}
