//! One program for each kind of wait, where the generated ones take them at random or not at all.

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Env, Ran, Recording, hiptape};
use crate::host_memory::replay_mutated;
use crate::mutate::Mutation;

const SLOW_GPU: Env = &[("GPU_MAX_HW_QUEUES", "1"), ("SOFTGPU_DELAY_QUEUE", "0"), ("SOFTGPU_DELAY_MS", "50")];

fn record(name: &str, args: &[&str], env: Env) -> Recording {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    let program = compile("hipcc", &format!("tests/programs/order/{name}.hip"), &[&target]);
    let recording = Recording::of(&[&[program.to_str().unwrap()], args].concat(), env);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    recording
}

#[track_caller]
fn assert_no_race(recording: &Recording) {
    let findings = Ran::of(hiptape().arg("doctor").arg(&recording.path)).succeeded().stdout;
    assert!(!findings.contains("stream-race"), "{findings}");
}

#[test]
#[ignore = "needs ROCm"]
fn a_read_back_is_taken_at_each_kind_of_wait() {
    let recording = record("waits", &[], &[("SOFTGPU_DELAY_QUEUE", "1"), ("SOFTGPU_DELAY_MS", "5")]);
    // Thirteen results, and the two copies that follow an event node.
    assert_eq!(recording.replay(&[], &[]).is("match").json["checked_bytes"].as_u64().unwrap() / 256, 15);
    assert_no_race(&recording);
}

#[test]
#[ignore = "needs ROCm"]
fn a_captured_node_is_placed_however_it_was_found() {
    let recording = record("nodes", &[], &[]);
    // Two read-backs from each of seven graphs, and the last sum.
    assert_eq!(recording.replay(&[], &[]).is("match").json["checked_bytes"], 15 * 256);
    recording.replay(&["--graphs-as-launches"], &[]).is("match");
    assert_no_race(&recording);
}

#[test]
#[ignore = "needs ROCm"]
fn a_result_that_the_cpu_polled_for_is_never_blamed_or_passed_over() {
    let ways = [["value", "copy"], ["value", "direct"], ["fill", "copy"], ["copy", "copy"], ["kernel", "copy"]];
    for [flag, result] in ways.into_iter().chain([["self", "copy"]]) {
        for (usage, verdict) in [("reads", "match"), ("changes", "incomplete"), ("clock", "incomplete")] {
            // Nothing tells a word that the CPU polls and then changes from a wrong result.
            if (flag, usage) != ("self", "changes") {
                let report = record("polls", &[flag, result, usage], &[]).replay(&[], &[]);
                assert_eq!(report.verdict(), verdict, "{flag} {result} {usage} {}", report.text);
            }
        }
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_kernel_is_not_blamed_for_its_output_that_the_cpu_reused_after_polling() {
    for flag in ["next", "same", "inside", "reset", "fill", "copy", "graph"] {
        for usage in ["refills", "clears", "feeds"] {
            let recording = record("reuses", &[flag, usage], SLOW_GPU);
            for options in [&[][..], &["--cpu"]] {
                let report = recording.replay(options, &[]);
                assert_eq!(report.verdict(), "incomplete", "{flag} {usage} {options:?} {}", report.text);
            }
        }
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_flag_excuses_only_what_the_cpu_can_have_changed() {
    for flag in ["next", "same", "inside", "fill", "copy", "graph"] {
        let recording = record("reuses", &[flag, "reads"], SLOW_GPU);
        recording.replay(&[], &[]).is("match");
        replay_mutated(&recording, Mutation::ChangeFirstUpload).is("diverged");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_flag_does_not_excuse_a_result_that_varies() {
    record("reuses", &["next", "clock"], SLOW_GPU).replay(&[], &[]).is("diverged").says("differ from each other");
}

#[test]
#[ignore = "needs ROCm"]
fn signal_memory_is_watched() {
    record("host_memory", &["signal"], &[]).replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn bytes_that_later_work_restores_are_not_missed() {
    for way in ["stream", "kernel", "graph", "gated"] {
        record("passing", &[way], SLOW_GPU).replay(&[], &[]).is("match");
    }
    for env in [&[], SLOW_GPU] {
        record("passing", &["lasting"], env).replay(&[], &[]).is("incomplete").says("had changed by call");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn what_a_held_up_write_will_replace_is_no_result() {
    for way in ["flag", "copy"] {
        record("held_up", &[way], &[]).replay(&[], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn mapped_host_memory_is_watched() {
    // HIP 7.2 takes such memory from the device, where only a large BAR lets the CPU reach it.
    let large_bar = [("SOFTGPU_LARGE_BAR", "1")];
    record("host_memory", &["mapped"], &large_bar).replay(&[], &large_bar).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_host_function_that_must_end_before_its_turn_leaves_its_memory_right() {
    for way in ["copy", "kernel", "spin"] {
        record("early", &[way], &[]).replay(&[], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn an_upload_of_a_polled_result_is_doubted_only_if_something_differs() {
    record("polls_and_uploads", &["reads"], &[]).replay(&[], &[]).is("match");
    record("polls_and_uploads", &["changes"], &[]).replay(&[], &[]).is("incomplete").says("waited for by polling");
}
