//! The cases of tests/programs/bugs/probes.hip: a failed call counts only as far as the program suffered from it.

use super::{Findings, buggy_program};
use crate::harness::{Ran, Recording, assert_contains, hiptape};

fn record(failure: &str, end: &str) -> Recording {
    Recording::of(&[buggy_program("probes", &[]).to_str().unwrap(), failure, end], &[])
}

/// What `record` says after its count of calls.
fn last_words(recording: &Recording) -> Vec<&str> {
    let lines = recording.ran.stderr.lines().skip_while(|line| !line.starts_with("hiptape: wrote")).skip(1);
    lines.map(|line| line.trim_start_matches("hiptape: ")).collect()
}

#[test]
#[ignore = "needs ROCm"]
fn what_the_program_got_over_is_no_error_and_no_lead() {
    for failure in ["question-then-work", "memory-then-work", "capture-then-work"] {
        for end in ["succeed", "fail"] {
            let recording = record(failure, end);
            Findings::of(&recording.path, &[]).are(&[], &[]);
            let advice = Ran::of(hiptape().arg("doctor").arg(&recording.path)).stdout;
            assert!(!advice.contains(" failed. "), "{failure} {end}: {advice}");
            assert_eq!(last_words(&recording).first(), (end == "fail").then_some(&"the trace shows no mistake"));
        }
    }
}

#[test]
#[ignore = "needs ROCm"]
fn the_same_failure_weighs_by_what_came_of_it() {
    const MEMORY: &[&str] = &["out-of-memory"];
    const CAPTURE: &[&str] = &["capture-broken"];
    let cases: [(&str, &str, &[&str], &[&str]); 7] = [
        ("memory", "succeed", &[], &[]),
        ("memory", "fail", MEMORY, &[]),
        ("memory", "crash", &[], &[]),
        ("capture", "succeed", &[], CAPTURE),
        ("capture", "fail", CAPTURE, &[]),
        ("capture", "abort", CAPTURE, &[]),
        ("overlooked-capture", "succeed", CAPTURE, &[]),
    ];
    for (failure, end, errors, warnings) in cases {
        println!("{failure} {end}");
        Findings::of(&record(failure, end).path, &[]).are(errors, warnings);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_signal_outside_hip_is_the_lead() {
    let cases = [("question", "crash"), ("unchecked-question", "crash"), ("memory", "crash"), ("question", "abort")];
    for (failure, end) in cases.into_iter().chain([("none", "abort")]) {
        let (recording, signal) = (record(failure, end), if end == "abort" { "SIGABRT" } else { "SIGSEGV" });
        let words = last_words(&recording);
        assert!(words.len() == 2 && words[0].starts_with(&format!("The program was killed by {signal} outside HIP")));
        assert_contains(&recording.read(&["doctor"]), words[0]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_failure_that_nothing_made_up_for_stays_a_lead() {
    let launch = "1 call failed. The last was hipLaunchKernel";
    assert_contains(last_words(&record("unchecked-launch", "fail"))[0], "error: bad-launch: kernel mix");
    assert_contains(&record("unchecked-launch", "succeed").read(&["doctor"]), launch);
    assert_contains(last_words(&record("question", "fail"))[0], "hipHostGetFlags");
    // An assertion on the status looks like this.
    assert_contains(last_words(&record("unchecked-question", "abort"))[1], "hipHostGetFlags");
}
