//! The cases of tests/programs/bugs/mistakes.hip.

use super::{Findings, assert_line, buggy_program, record_mistake};
use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Ran, assert_contains, hiptape};
use crate::programs::Program;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

fn examine(case: &str) -> Findings {
    Findings::of(&record_mistake(&[], &[case]).path, &[])
}

/// Each line is a case, the kinds of its errors and of its warnings, and what the first of them says.
macro_rules! cases {
    ($($name:ident: [$($error:literal)*] [$($warning:literal)*] $($part:literal)*;)*) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $name() {
            let (errors, warnings): (&[&str], &[&str]) = (&[$($error),*], &[$($warning),*]);
            let findings = examine(&stringify!($name).replace('_', "-")).are(errors, warnings);
            errors.iter().chain(warnings).take(1).for_each(|kind| _ = findings.says(kind, &[$($part),*]));
        }
    )*};
}

cases! {
    null: ["gpu-fault"] [] "a null pointer" "In flight: kernel write_at (#_)";
    trap: ["gpu-fault"] [] "A kernel trapped" "In flight: kernel give_up (#_)";
    struct_after_free: ["gpu-fault" "use-after-free"] [] "of dev2 (4 MiB), which hipFree (#_) had freed" "run_job";
    dead_pointer_in_struct: [] ["use-after-free"] "dev2 at byte 9 of argument 1" "may be padding";
    end_pointer: [] [];
    memset_after_free: ["use-after-free"] [] "hipMemset (#_) fills 256 B at dev1, which hipFree (#_) had freed";
    copy_after_free: ["use-after-free"] [] "hipMemcpy (#_) writes 256 B at dev1";
    kernel_after_async_free: ["use-after-free"] [] "pooled1 as argument 1, which hipFreeAsync (#_) had freed";
    graph_after_free: ["gpu-fault" "use-after-free"] [] "kernel mix (#_) of hipGraphLaunch (#_) in stream 1 (handed dev2)";
    graph_after_reuse: ["use-after-free"] [] "runs a graph in which kernel mix (#_) was handed dev2" "now belongs to dev3";
    graph_updated: [] [];
    double_free: ["double-free"] [] "hipFree (#_) frees dev1 (256 B), which hipFree (#_) had freed";
    destroyed_stream: ["destroyed-handle"] [] "hipStreamSynchronize (#_) uses stream1, which hipStreamDestroy (#_) had";
    launch_in_destroyed_stream: ["destroyed-handle"] [] "hipLaunchKernel (#_) uses stream1";
    event_destroyed_twice: ["destroyed-handle"] [] "hipEventDestroy (#_) destroys event1, which hipEventDestroy (#_) had";
    copy_too_long: ["out-of-bounds-copy"] [] "writes bytes 32 to 288 of dev1, which has 256: 32 too many";
    variable_too_short: ["out-of-bounds-copy"] [] "bytes 4 to 260 of the variable table, which has 256";
    wait_in_capture: ["capture-broken"] [] "hipStreamSynchronize (#_) on thread 1" "invalidated the capture of stream 1";
    unjoined_capture: ["capture-broken"] [] "nothing waits for kernel look_at (#_) in stream 2";
    cleared_error: [] [];
    memset_in_wrong_stream: [] ["stream-race"] "hipMemsetAsync (#_) in stream 2 fills 256 B at dev2" "mix (#_) in stream 1";
    memset_with_event: [] [];
    copies_race: ["stream-race"] [] "in stream 1 writes 256 B at dev2" "in the null stream reads 256 B at dev2+252";
    copies_side_by_side: [] [];
    copies_in_blocking_streams: [] [];
    copies_with_a_host_function_between: [] [];
    graph_lacks_edge: ["stream-race"] [] "hipGraphAddMemsetNode (#_) fills" "No edge orders the two nodes";
    graph_has_edge: [] [];
    out_of_memory: ["out-of-memory"] [] "could not get 4 TiB on device 0" "held 8 MiB in 2 allocations";
    smaller_retry: [] [];
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_is_tied_to_an_allocation_a_kernel_and_a_line_and_replays() {
    let recording = record_mistake(&["--stacks"], &["overrun"]);
    let findings = Findings::of(&recording.path, &[]).are(&["gpu-fault"], &[]);
    let fault = findings.says("gpu-fault", &["right after the end of dev2 (4 MiB)", "In flight: kernel write_at (#_)"]);
    assert_line(fault, "in flight", "the overrun");
    assert_eq!(recording.calls()[fault["seq"].as_u64().unwrap() as usize]["kernel"], "write_at(int*, long)");
    recording.replay(&[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn a_use_after_free_shows_both_lines() {
    let recording = record_mistake(&["--stacks"], &["kernel-after-free"]);
    let findings = Findings::of(&recording.path, &[]);
    let finding = findings.says("use-after-free", &["kernel look_at (#_) was handed dev1+16 as argument 1"]);
    assert_line(finding, "used by", "the use after free");
    assert_line(finding, "freed by", "the free of freed_ints");
    let text = Ran::of(hiptape().arg("doctor").arg(&recording.path));
    assert_eq!(text.status, 1);
    ["error: use-after-free: ", "freed_ints(int) at ", "mistakes.hip:", "next: "]
        .iter()
        .for_each(|part| assert_contains(&text.stdout, part));
}

#[test]
#[ignore = "needs ROCm"]
fn a_light_trace_is_enough() {
    Findings::of(&record_mistake(&["--light"], &["graph-after-reuse"]).path, &[]).are(&["use-after-free"], &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn an_ignored_error_is_traced_to_the_line_that_set_it() {
    let findings = examine("stale-error").are(&["stale-error"], &[]);
    let parts = ["reported hipErrorInvalidDevice, which hipSetDevice (#_) had set", "not about kernel mix"];
    assert_line(findings.says("stale-error", &parts), "set by", "the ignored error");
}

#[test]
#[ignore = "needs ROCm"]
fn a_broken_capture_names_both_threads_and_the_library() {
    let library = compile("gcc", "tests/programs/bugs/lazy_library.c", &["-shared", "-fPIC"]);
    let recording = record_mistake(&[], &["capture-beside-a-library", library.to_str().unwrap()]);
    let parts =
        ["hipMalloc (#_) on thread 2, from lazy_library, invalidated", "hipStreamBeginCapture (#_) began on thread 1"];
    Findings::of(&recording.path, &[]).are(&["capture-broken"], &[]).says("capture-broken", &parts);
}

#[test]
#[ignore = "needs ROCm"]
fn a_bundles_targets_are_shown_beside_the_devices() {
    let findings = Findings::of(&Program::named("wrong_architecture").record(&[]).path, &[]);
    findings.says(
        "wrong-architecture",
        &["kernel mix (#_) has code for gfx90a, gfx942", &format!("device 0 is {}", *NATIVE_TARGET)],
    );
}

#[test]
#[ignore = "needs ROCm"]
fn leaks_are_grouped_notes() {
    let findings = examine("leak").are(&[], &[]);
    findings.says("leak", &["Never freed: 768 B in 3 allocations"]);
    assert_contains(&findings.text(), "Never destroyed: 3 events");
}

#[test]
#[ignore = "needs ROCm"]
fn a_polling_loop_is_a_hang_too() {
    let recording = record_mistake(&[], &["endless-polling"]);
    let findings = Findings::of(&recording.path, &["--hang-after", "100 ms"]).are(&["hang"], &[]);
    findings.says("hang", &["hipStreamQuery (#_)", "hipErrorNotReady", "waits for kernel wait_for (#_) in stream 1"]);
}

#[test]
#[ignore = "needs ROCm"]
fn stuck_threads_are_shown_live_and_after_sigkill() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("live.hiptape");
    let mut record = hiptape();
    record.args(["record", "-o"]).arg(&trace).arg("--").arg(buggy_program("mistakes", &[])).arg("deadlock");
    let mut recorder = record.stderr(Stdio::null()).spawn().unwrap();
    let errors = || {
        let ran = Ran::of(hiptape().args(["doctor", "--json", "--hang-after", "200ms"]).arg(&trace));
        let findings = ran.stdout.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        findings.filter(|finding| finding["severity"] == "error").collect::<Vec<_>>()
    };
    let deadline = Instant::now() + Duration::from_secs(120);
    let mut live = errors();
    while live.len() < 2 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(300));
        live = errors();
    }
    let Some(pid) = live.first().map(|finding| finding["calls"][0]["pid"].to_string()) else {
        Ran::of(Command::new("sh").args(["-c", "kill $0", &recorder.id().to_string()]));
        panic!("no hang was found; the recorder ended with {:?}", recorder.wait());
    };
    Ran::of(Command::new("sh").args(["-c", "kill -KILL $0", &pid])).succeeded();
    assert_eq!((recorder.wait().unwrap().code(), live.len()), (Some(137), 2));

    let findings = Findings::of(&trace, &["--hang-after", "200ms"]).are(&["hang"], &[]);
    findings.says("hang", &["kernel wait_for (#_) in stream 1", "the limit is 200 ms"]);
    ["hipStreamSynchronize", "hipEventSynchronize", "waits for event2"]
        .iter()
        .for_each(|part| assert_contains(&findings.text(), part));
    Findings::of(&trace, &["--hang-after", "1h"]).are(&[], &[]).says("hang", &["counts as a hang after 1h"]);
}
