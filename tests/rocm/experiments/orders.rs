//! `--reorder`, on a GPU and on the CPU.

use super::{assert_refused, build, calls_of};
use crate::harness::{Recording, Report};

const EXECUTORS: [&[&str]; 2] = [&[], &["--cpu"]];

fn record(cases: &str) -> Recording {
    let program = build("orders", &[]);
    let command: Vec<_> = [program.to_str().unwrap()].into_iter().chain(cases.split(' ')).collect();
    let recording = Recording::of(&command, &[]);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    recording
}

fn reorder(recording: &Recording, options: &[&str]) -> Report {
    recording.replay(&[&["--reorder"], options].concat(), &[])
}

/// Each of the two is a kernel or a function, with which of its calls that is.
#[track_caller]
fn assert_race(case: &str, pair: [(&str, usize); 2], wording: &str) {
    let recording = record(case);
    let expected = pair.map(|(name, index)| Some(calls_of(&recording, name)[index]));
    for options in EXECUTORS {
        let report = reorder(&recording, options).is("diverged").says(wording);
        let found = ["culprit", "rival"].map(|member| report.json[member]["described_by"].as_u64());
        assert!(
            found == expected && report.json["first_difference"]["what"] == "race",
            "{expected:?}\n{}",
            report.text
        );
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_race_is_narrowed_down_to_its_two_kernels() {
    assert_race("streams", [("produce", 0), ("consume", 0)], "nothing orders kernel produce (call");
    assert_race("workspace", [("consume", 0), ("produce", 1)], "the search took");
}

#[test]
#[ignore = "needs ROCm"]
fn the_branches_of_a_graph_are_delayed() {
    assert_race("branches", [("produce", 0), ("consume", 0)], "kernel consume (the node of call");
}

#[test]
#[ignore = "needs ROCm"]
fn the_cpu_is_a_party() {
    assert_race("read-back", [("produce", 0), ("hipMemcpy", 1)], "what the program has read back");
    assert_race("staging", [("hipMemcpyAsync", 0), ("hipMemcpyAsync", 1)], "the CPU's write before call");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_race_can_be_a_fault_or_lie_between_threads_or_in_a_pool() {
    assert_race("fault", [("point", 0), ("gather", 0)], "the GPU faults if the second comes first");
    assert_race("threads", [("produce", 0), ("consume", 0)], "nothing orders");
    let pool = record("pool");
    for options in EXECUTORS {
        reorder(&pool, options).is("diverged").says("nothing orders kernel consume");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn correct_programs_are_not_blamed() {
    let fixed = record("streams workspace branches read-back staging fault threads pool fixed");
    let linked = record("values polling polling-through-a-pointer");
    for options in EXECUTORS {
        reorder(&fixed, options).is("match").says("no race was found");
        // No replay can reset a flag whose reset the trace lacks, so this differs from the recording.
        let report = reorder(&linked, options).says("no race was found").says("the CPU may poll what it writes");
        assert!(report.json["first_difference"]["message"].is_null(), "{}", report.text);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn work_that_a_kernel_spins_for_is_not_held_back() {
    let recording = record("spinning");
    for options in EXECUTORS {
        let report = reorder(&recording, &[options, &["--timeout", "4s"]].concat());
        report.is("match").says("taken to spin, for not ending by itself: await_flag");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn float_atomics_and_clocks_vary_and_are_no_race() {
    for (case, wording) in
        [("atomics", "only in the last digits of floats"), ("clocks", "varies even with the work in one order")]
    {
        let report = reorder(&record(case), &[]).is("diverged").says(wording);
        assert!(
            report.json["first_difference"]["what"] == "varies" && report.json["rival"].is_null(),
            "{}",
            report.text
        );
    }
}

#[test]
#[ignore = "needs ROCm"]
fn one_stream_has_no_other_order() {
    let recording = record("alone");
    reorder(&recording, &[]).is("match").says("no work was found that other work or the CPU can overtake");
    assert_refused(&recording, &["--reorder", "--sync"], "cannot be used with");
}
