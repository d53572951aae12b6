//! A checkpoint is asked for just where it could deadlock the program, or change what it sees.

use super::{record, record_unnoticed, steps_in};
use crate::build::compile;
use crate::harness::{Recording, assert_contains};

const START: &str = "--start range:awkward";

/// Each waits for a drain to give up, so they run side by side.
#[test]
#[ignore = "needs ROCm"]
fn work_that_waits_for_the_program_only_puts_a_checkpoint_off() {
    let check = |how: &str, cause: &str| {
        // Tries that fail are spaced in time, so the job must go on for a while.
        let recording = record_unnoticed(START, &format!("steps 2 held-by {how} steps 300 print ms 1500"), &[]);
        assert_contains(&recording.ran.stderr, &format!("no checkpoint could be taken, because {cause} after 5s"));
        assert!(steps_in(&recording.path) > 0, "{how}: {}", recording.ran.stderr);
        recording.replay(&[], &[]).is("match");
    };
    let (busy, inside) = ("the GPU was still busy", "another thread stayed inside a call");
    std::thread::scope(|scope| {
        let all = [("value", busy), ("kernel", busy), ("own-stream", busy), ("function", busy), ("waiter", inside)];
        all.into_iter().for_each(|(how, cause)| _ = scope.spawn(move || check(how, cause)));
    });
}

#[test]
#[ignore = "needs ROCm"]
fn a_window_that_begins_in_a_capture_waits_for_its_end() {
    let recording = record_unnoticed(START, "steps 2 capture steps 2 print", &[]);
    assert_contains(&recording.ran.stderr, "a stream was being captured");
    assert_eq!(steps_in(&recording.path), 2);
    recording.replay(&[], &[]).is("match");
    assert_eq!(steps_in(&record_unnoticed(START, "steps 2 abandon-capture steps 2 print", &[]).path), 2);
}

#[test]
#[ignore = "needs ROCm"]
fn the_last_error_and_the_current_device_stay_as_they_were() {
    let two_gpus = [("SOFTGPU_DEVICES", "2")];
    record_unnoticed(START, "steps 2 error steps 2 print", &two_gpus).replay(&[], &two_gpus).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn work_in_flight_is_drained_into_the_checkpoint() {
    let slow = [("SOFTGPU_DELAY_QUEUE", "0"), ("SOFTGPU_DELAY_MS", "20")];
    let recording = record_unnoticed(START, "steps 2 in-flight steps 2 print", &slow);
    assert_eq!(recording.ran.stderr.lines().count(), 1, "{}", recording.ran.stderr);
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn another_threads_calls_are_held_meanwhile() {
    let recording = record("--start range:step#20", "steps 1 noise-mib 16 thread steps 40 leave");
    assert_eq!((recording.ran.status, steps_in(&recording.path)), (0, 22), "{}", recording.ran.stderr);
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn what_a_checkpoint_cannot_hold_is_named_and_not_blamed_on_the_program() {
    let program = compile("hipcc", "tests/programs/checkpoints/unsaved.hip", &["-lroctx64"]);
    for (place, lack) in [
        ("static", "the device variable"),
        ("heap", "what kernels have"),
        ("virtual", "the new addresses"),
        ("unmapped", "physical memory"),
    ] {
        let recording =
            Recording::with_options(&["--start", "range:later"], &[program.as_os_str(), place.as_ref()], &[]);
        assert_eq!(recording.ran.status, 0, "{}", recording.ran.stderr);
        recording.replay(&[], &[]).is("incomplete").says(&format!("a checkpoint lacks {lack}"));
    }
}
