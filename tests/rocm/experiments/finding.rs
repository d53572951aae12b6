//! The experiments that lead to one kernel.

use super::{calls_of, record, run};
use crate::harness::{Report, assert_contains};
use crate::programs::{NAMES, Program};

#[track_caller]
fn assert_found(report: Report, what: &str, seq: u64) -> Report {
    let report = report.is("diverged");
    let found = &report.json["first_difference"];
    assert_eq!((found["what"].as_str(), found["seq"].as_u64()), (Some(what), Some(seq)), "{}", report.text);
    report
}

#[test]
#[ignore = "needs ROCm"]
fn sync_pins_a_fault_on_its_launch_even_if_the_runtime_aborts() {
    let recording = record("fault");
    let poke = calls_of(&recording, "poke")[0];
    assert!(recording.replay(&[], &[]).is("reproduced").json.get("culprit").is_none());
    let aborting = [("HIP_SKIP_ABORT_ON_GPU_ERROR", "0"), ("SOFTGPU_ABORT_ON_FAULT", "1")];
    assert_eq!(recording.replay(&["--sync"], &aborting).is("reproduced").json["culprit"]["seq"], poke);
    let text = run(&recording, &["--sync"]).succeeded().stdout;
    [&format!("culprit: call {poke}: "), "poke", "dev2", "274877906944"]
        .iter()
        .for_each(|part| assert_contains(&text, part));
}

#[test]
#[ignore = "needs ROCm"]
fn sync_pins_a_fault_on_a_graphs_node() {
    let recording = record("fault-in-a-graph");
    let report = recording.replay(&["--sync", "--graphs-as-launches"], &[]).is("reproduced");
    assert_eq!(report.json["culprit"]["seq"], calls_of(&recording, "hipGraphLaunch")[0], "{}", report.text);
    assert_eq!(report.json["culprit"]["described_by"], calls_of(&recording, "poke")[0]);
}

#[test]
#[ignore = "needs ROCm"]
fn sync_pins_a_hang_on_its_launch() {
    let recording = record("hang");
    let report = recording.replay(&["--sync", "--timeout", "1"], &[]).is("reproduced");
    assert_eq!(report.json["culprit"]["seq"], calls_of(&recording, "spin")[0], "{}", report.text);
}

#[test]
#[ignore = "needs ROCm"]
fn the_first_nan_is_found_and_infinities_only_on_request() {
    let recording = record("nan");
    let report = recording.replay(&["--find-nan", "F32"], &[]);
    let report = assert_found(report, "nan", calls_of(&recording, "subtract_itself")[0]);
    let found = &report.json["first_difference"];
    assert_eq!((found["buffer"].as_str(), found["buffer_offset"].as_u64()), (Some("dev2"), Some(20)));
    assert_contains(found["last_kernel"].as_str().unwrap(), "subtract_itself");
    let report = recording.replay(&["--find-nan", "f32", "--infinities"], &[]);
    assert_found(report, "infinity", calls_of(&recording, "divide")[0]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_nan_that_was_there_before_is_not_new() {
    // The buffer is full of NaNs until the first kernel overwrites them.
    let recording = record("neighbours 0");
    recording.replay(&["--find-nan", "f32", "--fill", "0xff"], &[]).is("match").says("no new NaN was found after 2");
}

#[test]
#[ignore = "needs ROCm"]
fn a_nan_is_found_in_a_graphs_node() {
    let recording = record("nan-in-a-graph");
    let launch = calls_of(&recording, "hipGraphLaunch")[0];
    let report = assert_found(recording.replay(&["--find-nan", "f32"], &[]), "nan", launch);
    assert_eq!(report.json["culprit"]["described_by"], calls_of(&recording, "subtract_itself")[0]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_guard_catches_a_write_past_the_end() {
    for (bug, buffer, offset) in [("overrun", "dev2", 260), ("managed", "managed1", 256)] {
        let recording = record(bug);
        let report = assert_found(recording.replay(&["--guard"], &[]), "overrun", calls_of(&recording, "poke")[0]);
        let found = &report.json["first_difference"];
        assert_eq!((found["buffer"].as_str(), found["buffer_offset"].as_u64()), (Some(buffer), Some(offset)));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_guard_catches_a_write_into_the_next_allocation() {
    let recording = record("neighbours 1");
    recording.replay(&[], &[]).is("match");
    assert_found(recording.replay(&["--guard"], &[]), "overrun", calls_of(&recording, "scale")[0]).says("moved apart");
    record("neighbours 0").replay(&["--guard"], &[]).is("match").says("no write past");
}

#[test]
#[ignore = "needs ROCm"]
fn repeating_names_the_first_kernel_that_varies() {
    let recording = record("clock");
    assert_found(recording.replay(&["--repeat", "3"], &[]), "varies", calls_of(&recording, "stamp")[0]);
    record("none").replay(&["--repeat", "2"], &[]).is("match").says("no result varied in 2 runs");
}

#[test]
#[ignore = "needs ROCm"]
fn each_kernels_time_is_shown_beside_the_recorded_one() {
    let recording = record("none");
    let report = recording.replay(&["--timing"], &[]).is("match");
    let rows = report.json["timing"].as_array().unwrap();
    let scale = rows.iter().find(|row| row["kernel"].as_str().unwrap().starts_with("scale")).unwrap();
    let spans = recording.calls().into_iter().filter(|call| call["kernel"] == scale["kernel"]);
    let recorded: u64 = spans.filter_map(|call| call["work"][0]["duration_ns"].as_u64()).sum();
    assert_eq!((rows.len(), scale["launches"].as_u64(), scale["recorded_ns"].as_u64()), (2, Some(2), Some(recorded)));
    assert!(scale["replayed_ns"].as_u64().unwrap() > 0);
}

fn assert_nothing_is_disturbed(name: &str) {
    let program = Program::named(name);
    let recording = program.record(&[]);
    if recording.replay(&[], &program.env()).verdict() == "match" {
        let output = recording.folder.path().join("checksums.hiptape");
        let options = [
            "--graphs-as-launches",
            "--guard",
            "--timing",
            "--timeout=1",
            "--checksums",
            "-o",
            output.to_str().unwrap(),
        ];
        let report = recording.replay(&options, &program.env());
        let is_excused = |cause: &serde_json::Value| {
            ["were not guarded", "launched whole", "moved apart"]
                .iter()
                .any(|excuse| cause.as_str().unwrap().contains(excuse))
        };
        let is_fine = report.json.get("first_difference").is_none()
            && report.json["causes"].as_array().unwrap().iter().all(is_excused);
        assert!(is_fine && report.json["checked_bytes"] != 0, "{name}: {}", report.text);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn waiting_disturbs_no_capture_gate_or_host_function() {
    ["api_graphs", "api_streams", "capture_undisturbed", "gated_stream", "host_functions"]
        .into_iter()
        .for_each(assert_nothing_is_disturbed);
}

#[test]
#[ignore = "needs ROCm"]
fn ending_host_functions_early_changes_no_result() {
    for name in ["gated_stream", "host_functions"] {
        let program = Program::named(name);
        program.record(&[]).replay(&["--find-nan", "--timeout=1"], &program.env()).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_experiments_disturb_no_program() {
    NAMES.iter().for_each(|name| assert_nothing_is_disturbed(name));
}
