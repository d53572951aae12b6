//! Windows and ends of training runs in CuPy and JAX.

use super::has_checkpoint;
use crate::doctor::Findings;
use crate::frameworks::{VARIABLES, script};
use crate::harness::{Ran, Recording, checkout};
use std::process::Command;

/// Begins a window after each of these shares of the calls, in hundredths.
fn replays_from(framework: &str, shares: &[usize]) {
    let command = script(framework, "");
    let whole = Recording::with_options(&["--light"], &command, &VARIABLES);
    let calls = super::anywhere::countable_calls(&whole.path);
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(VARIABLES.iter().copied())).succeeded();
    for share in shares {
        let recording =
            Recording::with_options(&["--start", &format!("call:{}", calls * share / 100)], &command, &VARIABLES);
        assert_eq!((recording.ran.status, &recording.ran.stdout), (0, &plain.stdout), "{}", recording.ran.stderr);
        assert!(has_checkpoint(&recording.path), "{}", recording.ran.stderr);
        recording.replay(&[], &VARIABLES).is("match");
        Findings::of(&recording.path, &[]).are(&[], &[]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_cupy_replays_from_the_middle() {
    replays_from("cupy", &[35, 80]);
}

#[test]
#[ignore = "needs ROCm"]
fn full_jax_replays_from_the_middle() {
    replays_from("jax", &[50, 80]);
}

#[test]
#[ignore = "needs ROCm"]
fn full_the_fault_in_the_last_step_of_a_long_job_is_kept_in_a_small_file() {
    let job = checkout().join("tests/programs/checkpoints/long_job.py");
    let command = ["python3", "-B", job.to_str().unwrap(), "200"];
    let recording = Recording::with_options(&["--keep", "2min", "--max-size", "20MB"], &command, &VARIABLES);
    assert!(recording.ran.status != 0 && recording.path.metadata().unwrap().len() <= 20_000_000);
    assert!(recording.ran.stderr.contains("long_job.py:"), "{}", recording.ran.stderr);
    recording.replay(&[], &VARIABLES).is("reproduced");
    assert!(Findings::of(&recording.path, &[]).kinds("error").contains(&"gpu-fault"));
}
