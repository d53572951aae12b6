//! A verdict means what it says.

use crate::build::compile;
use crate::experiments::rewritten_with;
use crate::harness::{Env, Ran, Recording, Report, assert_contains, hiptape, replay};
use crate::mutate::{Mutation, mutate};
use crate::programs::Program;
use hiptape_formats::status::NOT_READY;
use std::os::unix::ffi::OsStrExt;

const ABORTING: Env = &[("SOFTGPU_ABORT_ON_FAULT", "1")];

fn record(mode: &str, env: Env) -> Recording {
    let program = compile("hipcc", "tests/programs/replay/results.hip", &[]);
    Recording::of(&[program.as_os_str(), mode.as_ref()], env)
}

fn replayed(mode: &str, options: &[&str]) -> Report {
    record(mode, &[]).replay(options, &[])
}

fn launches(report: &Report) -> [u64; 2] {
    ["checked_launches", "unchecked_launches"].map(|name| report.json[name].as_u64().unwrap())
}

fn mutated(recording: &Recording, mutation: Mutation, env: Env) -> Report {
    let path = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &path, mutation));
    replay(&path, &[], env)
}

#[test]
#[ignore = "needs ROCm"]
fn a_match_says_what_it_rests_on() {
    let recording = record("some fed", &[]);
    let report = recording.replay(&[], &[]).is("match").says("the last 2 launches were not checked");
    assert_eq!(launches(&report), [2, 4]);
    let calls = recording.calls();
    let statuses = calls.iter().filter(|call| call["depth"] == 0 && call["result"] == "hipSuccess").count();
    assert_eq!(report.json["same_statuses"], statuses, "{}", report.text);
    // Each launch gets its grid, its block and its shared memory back.
    assert_eq!(report.json["same_outputs"], 6 * 3, "{}", report.text);
    assert_contains(&recording.read(&["replay"]), "launches that can have fed a compared byte: 2; that cannot: 4");
}

#[test]
#[ignore = "needs ROCm"]
fn reading_back_only_an_input_is_no_match() {
    let report = replayed("only input read back", &[]).is("incomplete").says("no kernel was checked");
    assert_eq!((launches(&report), &report.json["checked_bytes"]), ([0, 1], &256.into()));
}

#[test]
#[ignore = "needs ROCm"]
fn a_graphs_kernel_feeds_memory_that_it_finds_through_a_table() {
    assert_eq!(launches(&replayed("fed through a table", &[]).is("match")), [3, 0]);
}

#[test]
#[ignore = "needs ROCm"]
fn what_a_kernel_wrote_through_a_pointer_to_const_is_not_taken_for_the_cpus() {
    let report = replayed("const cast away", &["--fill", "0x5a"]);
    assert!(["incomplete", "diverged"].contains(&report.verdict()), "{}", report.text);
}

#[test]
#[ignore = "needs ROCm"]
fn a_tolerance_goes_by_the_buffers_type() {
    let report = replayed("floats", &["--tolerance", "f16:0.02"]).is("match").says("the trace has their types");
    assert_eq!(report.json["tolerated"], 1);
    assert!((1e-8..0.01).contains(&report.json["largest_error"].as_f64().unwrap()), "{}", report.text);
    replayed("doubles", &["--tolerance", "f32:1e-7"]).is("match");
    replayed("integers", &["--tolerance", "f32:0.02"]).is("diverged");
    replayed("bytes", &["--tolerance", "f32:0.02"]).is("diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn an_assumed_type_is_named_and_lets_no_small_integer_through() {
    replayed("untyped floats", &["--tolerance", "f32:0.02"]).is("match").says("the type f32 was assumed");
    replayed("untyped integers", &["--tolerance", "f32:0.02"]).is("diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn a_result_that_varies_is_shown_as_numbers_with_a_tolerance_for_it() {
    let report = replayed("floats", &[]).is("diverged").says("two replays here differ from each other too");
    let numbers = &report.json["first_difference"]["numbers"];
    assert_eq!(numbers["type"], "f32");
    assert!((2.0..2.02).contains(&numbers["recorded"][0].as_str().unwrap().parse::<f32>().unwrap()), "{numbers}");
    let limit: f64 = report.text.split("--tolerance f32:").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!((1e-7..=0.1).contains(&limit), "{}", report.text);
    let report = replayed("integers", &[]).is("diverged");
    assert!(report.json["first_difference"]["numbers"]["type"] == "i32" && !report.text.contains("--tolerance"));
}

#[test]
#[ignore = "needs ROCm"]
fn a_result_that_is_always_wrong_is_not_blamed_on_chance_or_on_unwritten_memory() {
    let report = mutated(&Program::named("launch").record(&[]), Mutation::ChangeFirstUpload, &[]);
    assert!(!report.is("diverged").says("two replays here give the same result").text.contains("nothing wrote"));
}

#[test]
#[ignore = "needs ROCm"]
fn a_result_from_unwritten_memory_says_so() {
    let report = replayed("computed from unwritten", &[]).is("diverged");
    report.says("the result depends on memory that nothing wrote").says("was handed dev1, which no earlier call had");
}

#[test]
#[ignore = "needs ROCm"]
fn arrays_and_the_heap_have_unwritten_bytes_like_any_memory() {
    for mode in ["half an array", "half the heap"] {
        let recording = record(mode, &[]);
        recording.replay(&[], &[]).is("incomplete").says("nothing wrote here");
        recording.replay(&["--ignore-unwritten"], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn addresses_of_functions_variables_and_the_heap_are_translated_both_ways() {
    replayed("addresses", &[]).is("match");
    let report = replayed("addresses and noise", &[]).is("diverged");
    assert!((25..29).contains(&report.json["first_difference"]["offset"].as_u64().unwrap()), "{}", report.text);
}

#[test]
#[ignore = "needs ROCm"]
fn another_fault_is_not_the_recorded_one() {
    let failures = [("fault after a kernel", "a memory fault at page 0x7000000"), ("trap after a kernel", "a trap")];
    for ((mode, recorded), env) in failures.into_iter().flat_map(|it| [(it, &[][..]), (it, ABORTING)]) {
        let recording = record(mode, env);
        recording.replay(&[], env).is("reproduced");
        let report = mutated(&recording, Mutation::NullFirstUpload, env).is("diverged");
        assert_contains(report.json["first_difference"]["recorded"].as_str().unwrap(), recorded);
        assert_contains(report.json["first_difference"]["replayed"].as_str().unwrap(), "a memory fault at page 0x0");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn one_kernel_may_fault_at_another_page() {
    replayed("wandering fault", &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn a_launch_may_report_its_own_fault() {
    let (fast_gpu, slow_gpu) = (&[("SOFTGPU_PAUSE_MS", "50")], &[("SOFTGPU_DELAY_QUEUE", "0")]);
    record("wandering fault", fast_gpu).replay(&[], slow_gpu).is("reproduced");
    record("wandering fault", slow_gpu).replay(&[], fast_gpu).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn a_page_that_varies_does_not_show_another_fault() {
    let unsure = |mode| replayed(mode, &[]).is("incomplete").says("does not show which one faulted");
    unsure("wandering fault after a kernel").says("two replays here differ from each other too");
    unsure("fault through unwritten").says("the fault depends on memory that nothing wrote");
    replayed("fault that the fill moves", &[]).is("reproduced").says("with new memory filled with 0x00");
}

#[test]
#[ignore = "needs ROCm"]
fn a_handled_failure_is_not_what_a_program_died_of() {
    replayed("probe then crash", &[]).is("match").says("crashed with signal 11 outside HIP");
    replayed("probe then abort", &[]).is("match").says("crashed with signal 6 outside HIP");
}

#[test]
#[ignore = "needs ROCm"]
fn each_failure_of_any_process_is_repeated_or_named() {
    replayed("gives up", &[]).is("match").says("failed with status 5");
    replayed("child polls for ever", &["--timeout", "0.5"]).is("reproduced").says("(hipStreamQuery) hangs again");
    replayed("child faults unnoticed", &[]).is("reproduced").says("the GPU faulted again");
}

#[test]
#[ignore = "needs ROCm"]
fn a_child_is_judged_by_its_own_ending() {
    replayed("child crashes", &[]).is("match").says("crashed or was killed");
    replayed("child gives up", &[]).is("match").says("failed with status 3");
    replayed("child fails in a call", &[]).is("reproduced").says("(hipSetDevice) failed again");
    replayed("launched child crashes", &[]).is("match").says("crashed or was killed");
    replayed("launched child succeeds", &[]).is("match").says("failed with status 1");
    for mode in ["child succeeds", "child starts a program"] {
        assert_eq!(replayed(mode, &[]).is("match").json["notes"], serde_json::json!([]));
    }
    let aborting = [ABORTING, &[("HIP_SKIP_ABORT_ON_GPU_ERROR", "0")]].concat();
    record("child traps", &aborting).replay(&[], &aborting).is("incomplete").says("may have been this failure");
    // The abort can come before the launch has returned, and here only after the last call has.
    let early = record("child traps", &[&aborting[..], &[("SOFTGPU_PAUSE_MS", "100")]].concat());
    let late = [&aborting[..], &[("SOFTGPU_DELAY_QUEUE", "0"), ("SOFTGPU_DELAY_MS", "100")]].concat();
    early.replay(&[], &late).is("incomplete").says("may have been this failure");
}

#[test]
#[ignore = "needs ROCm"]
fn a_kernel_gets_the_time_that_any_wait_for_it_took() {
    let recording = record("slow kernel", &[]);
    let launch = recording.calls().iter().find(|call| call["name"] == "hipLaunchKernel").unwrap()["seq"].to_string();
    let only = recording.folder.path().join("only.hiptape");
    let options = ["trim", "--only", &launch, "--timeout", "0.1", "-o"];
    Ran::of(hiptape().args(options).arg(&only).arg(&recording.path)).succeeded();
    replay(&only, &[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_replay_says_why_it_waits_for_a_kernel_that_the_cpu_releases() {
    replayed("released by the CPU", &[]).is("match").says("to see that the GPU itself was waiting");
}

#[test]
#[ignore = "needs ROCm"]
fn a_launch_on_a_stream_that_was_skipped_crashes_nothing() {
    let report = mutated(&record("fed through a table", &[]), Mutation::DropFirstStream, &[]).is("incomplete");
    assert!(!report.text.contains("crash"), "{}", report.text);
}

#[test]
#[ignore = "needs ROCm"]
fn a_trace_can_have_any_name() {
    let recording = Program::named("launch").record(&[]);
    let path = recording.folder.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9\n"));
    std::fs::rename(&recording.path, &path).unwrap();
    replay(&path, &[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_host_function_does_not_hold_up_a_wait_that_ended_before_it() {
    let recording = Recording::of(&[compile("hipcc", "tests/programs/replay/shared_queue.hip", &[])], &[]);
    recording.replay(&["--timeout", "20s"], &[("GPU_MAX_HW_QUEUES", "1")]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn the_replayers_own_work_in_a_stream_does_not_deadlock_on_hips_lock() {
    let recording = Recording::of(&[compile("hipcc", "tests/programs/replay/free_behind_a_copy.hip", &[])], &[]);
    recording.replay(&[], &[("GPU_MAX_HW_QUEUES", "1")]).is("match");
}

fn replay_behind_gates(case: &str) -> Report {
    let program = compile("hipcc", "tests/programs/replay/behind_gates.hip", &[]);
    Recording::of(&[program.as_os_str(), case.as_ref()], &[]).replay(&[], &[])
}

#[test]
#[ignore = "needs ROCm"]
fn what_a_kernel_writes_over_a_copys_source_is_not_taken_for_input() {
    replay_behind_gates("source").is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_branch_that_overtakes_a_host_function_does_not_diverge() {
    replay_behind_gates("branch").is("match").says("HIP can start a branch too early");
}

#[test]
#[ignore = "needs ROCm"]
fn a_call_that_beat_another_to_hips_lock_does_not_deadlock_the_replay() {
    let recording = Recording::of(&[compile("hipcc", "tests/programs/replay/locked_out.hip", &[])], &[]);
    // As if the query had taken the lock just before hipFree did.
    let trace = rewritten_with(&recording, |trace, call| {
        if let Some(exit) = call.exit.as_mut().filter(|_| trace.model[call.function].name == "hipStreamQuery") {
            (exit.end_ns, exit.result) = (call.start_ns + 1000, (NOT_READY as u32).to_le_bytes().into());
        }
    });
    replay(&trace, &[], &[]).is("match");
}
