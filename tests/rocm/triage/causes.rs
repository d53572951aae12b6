//! The cases of tests/programs/triage/failures.hip.

use super::{SOURCE, Triaged, for_each, record};
use crate::harness::{ANOTHER_GPU, assert_contains, replay};

fn cause(case: &str, kind: &str) -> Triaged {
    Triaged::of(&record(&[case])).names(kind).at(SOURCE, case)
}

#[test]
#[ignore = "needs ROCm"]
fn the_nan_that_comes_out_is_named_among_a_thousand_steps_and_not_the_masked_one() {
    let triaged = cause("nan", "nan").says("exited with status 0").says("was negative, and the first is -");
    let triaged = triaged.says("root<<<1, N>>>(result, level);");
    assert_eq!(triaged.work().iter().filter(|name| !name.starts_with("hip")).collect::<Vec<_>>(), ["root"]);
    replay(&triaged.reproducer(), &[], &[]).is("match");
    replay(&triaged.reproducer(), &["--find-nan"], &[]).says("root made 64 NaNs");
}

#[test]
#[ignore = "needs ROCm"]
fn a_nan_is_followed_to_where_it_came_from() {
    cause("overflow", "nan").says("was infinite").says("grow made 64 infinities");
    cause("leftovers", "unwritten-read").says("last written by: kernel mark_unused");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_that_took_a_thousand_steps_is_reproduced_by_one_launch() {
    let recording = record(&["fault"]);
    assert_contains(recording.ran.stderr.lines().last().unwrap(), "next: hiptape triage '/");
    let triaged = Triaged::of(&recording).names("out-of-bounds").at(SOURCE, "fault").says("The GPU faulted");
    assert!(!triaged.work().contains(&"advance".into()), "{:?}", triaged.work());
    assert!(!triaged.ran.stderr.contains("Before it"), "{}", triaged.ran.stderr);
    replay(&triaged.reproducer(), &[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn nans_that_led_up_to_a_fault_are_told_with_it() {
    let triaged = cause("index", "out-of-bounds").says("Before it   nan: kernel root made 64 NaNs");
    let triaged = triaged.says("ran well 3 times before that, and fails the first time after");
    triaged.says("Also found  gpu-fault: kernel store_at");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_race_keeps_its_two_operations() {
    let triaged = cause("race", "stream-race");
    assert_eq!(triaged.work(), ["produce", "consume"]);
    Triaged::with(&triaged.reproducer(), &[], &[]).names("stream-race");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_race_with_the_cpu_is_confirmed_by_forcing_both_orders() {
    cause("staging", "host-race").says("the CPU changed pinned1").says("each of the two orders");
}

#[test]
#[ignore = "needs ROCm"]
fn a_graph_keeps_the_two_nodes_that_race() {
    let triaged = cause("nodes", "stream-race");
    assert_eq!(triaged.work(), ["produce", "consume", "hipGraphLaunch"]);
}

#[test]
#[ignore = "needs ROCm"]
fn what_the_trace_alone_proves_takes_no_experiment() {
    let triaged = cause("freed", "use-after-free").says("freed by: hipFree");
    assert!(!triaged.ran.stderr.contains("searching") && triaged.work() == ["consume"], "{}", triaged.ran.stderr);
    let refused = cause("refused", "failed-call").says("hipErrorInvalidDevice");
    replay(&refused.reproducer(), &[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn a_suspect_is_no_cause() {
    Triaged::of(&record(&["stray"]))
        .gives(3, "out-of-bounds")
        .at(SOURCE, "stray")
        .says("only suspected")
        .says("--tensors");
    Triaged::of(&record(&["unrelated"]))
        .gives(3, "")
        .says("status 7")
        .says("Ruled out")
        .says("NaNs: no kernel makes one");
}

#[test]
#[ignore = "needs ROCm"]
fn the_cpu_stands_in_for_a_gpu_that_does_not_fit() {
    let triaged = Triaged::with(&record(&["uploaded"]).path, &[], &[ANOTHER_GPU]).names("nan").says("uploaded by");
    assert_contains(&triaged.report(), "hiptape replay reproducer.hiptape --find-nan --cpu");
}

#[test]
#[ignore = "needs ROCm"]
fn what_there_was_no_time_for_is_left_open() {
    let triaged = Triaged::with(&record(&["overflow"]).path, &["--budget", "1ms"], &[]).gives(3, "");
    assert!(!triaged.says("searching for NaNs: there was not enough time").report().contains("no kernel makes one"));
}

#[test]
#[ignore = "needs ROCm"]
fn a_healthy_run_gets_no_finding() {
    let triaged = Triaged::of(&record(&["leftovers", "fixed"])).gives(0, "").says("No mistake was found");
    assert!(!triaged.reproducer().exists());
}

#[test]
#[ignore = "needs ROCm"]
fn full_no_fixed_case_gets_a_finding() {
    let cases = "nan overflow uploaded fault race freed nodes stray evicted assertion refused staging index";
    for_each(cases.split(' '), |case| _ = Triaged::of(&record(&[case, "fixed"])).gives(0, ""));
}

#[test]
#[ignore = "needs ROCm"]
fn full_what_correct_programs_do_too_is_only_a_warning() {
    Triaged::of(&record(&["clock"])).gives(0, "varies").at(SOURCE, "clock");
    Triaged::of(&record(&["evicted"])).gives(3, "use-after-free").at(SOURCE, "evicted").says("overwritten by");
}
