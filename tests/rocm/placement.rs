//! Replayed memory is of the recorded kind, with the recorded access.

use crate::build::compile;
use crate::harness::{Env, Ran, Recording, Report, hiptape, replay};
use crate::programs::Program;
use serde_json::Value;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

fn record(mode: &str, env: Env) -> Recording {
    let program = compile("hipcc", "tests/programs/replay/memory.hip", &[]);
    Recording::of(&[program.as_os_str(), mode.as_ref()], env)
}

/// It matches, with all its memory at the recorded addresses.
#[track_caller]
fn matches_in_place(mode: &str, env: Env) -> Report {
    let recording = record(mode, env);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    let report = recording.replay(&[], env).is("match");
    assert!(!report.text.contains("translated") && !report.text.contains("virtual memory"), "{}", report.text);
    report
}

/// The calls that ask for more than 4 MiB or give advice on that much, without their addresses.
fn large_requests(calls: Vec<Value>) -> Vec<(Value, Vec<Value>)> {
    let numbers = |call: &Value| {
        let args = call["args"].as_object()?;
        let sizes = ["size", "sizeBytes", "count"].iter().filter_map(|name| args.get(*name)?.as_u64());
        let size = sizes.max().filter(|size| size % 4096 != 0 && *size > 4 << 20)?;
        let rest = ["flags", "advice"].iter().filter_map(|name| args.get(*name).cloned());
        Some(rest.chain([size.into()]).collect::<Vec<_>>()).filter(|numbers| numbers.len() > 1)
    };
    calls.iter().filter_map(|call| Some((call["name"].clone(), numbers(call)?))).collect()
}

fn record_replay(trace: &Path) -> Recording {
    Recording::of(&[OsStr::new(env!("CARGO_BIN_EXE_hiptape")), "replay".as_ref(), trace.as_os_str()], &[])
}

#[test]
#[ignore = "needs ROCm"]
fn special_memory_is_made_by_the_recorded_call_at_its_address() {
    matches_in_place("kinds", &[]);
    let recording = record("kinds", &[]);
    let wanted = large_requests(recording.calls());
    assert_eq!(wanted.len(), 5, "{wanted:?}");
    assert_eq!(large_requests(record_replay(&recording.path).calls()), wanted);
}

#[test]
#[ignore = "needs ROCm"]
fn one_launch_keeps_the_kind_of_its_memory_and_the_advice_on_it() {
    let recording = record("kinds", &[]);
    let calls = recording.calls();
    let launches: Vec<_> = calls.iter().filter(|call| call["name"] == "hipLaunchKernel").collect();
    let wanted = large_requests(calls.clone());
    for (launch, requests) in [(0, 0..1), (2, 2..4)] {
        let only = recording.folder.path().join(format!("{launch}.hiptape"));
        let seq = launches[launch]["seq"].to_string();
        Ran::of(hiptape().args(["trim", "--only", &seq, "-o"]).arg(&only).arg(&recording.path)).succeeded();
        assert_eq!(large_requests(record_replay(&only).calls()), wanted[requests]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn host_memory_keeps_its_addresses_as_it_comes_and_goes() {
    matches_in_place("churn", &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn advice_on_a_part_passes_and_fails_as_it_did() {
    matches_in_place("offsets", &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn questions_about_a_pointer_get_the_recorded_answers() {
    matches_in_place("probes", &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn peers_have_the_access_that_hip_gives_them_and_no_more() {
    let three = [("SOFTGPU_DEVICES", "3")];
    matches_in_place("peers", &three);
    matches_in_place("peer copy", &three);
    record("no peers", &three).replay(&[], &three).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn access_to_a_pool_reaches_its_memory() {
    for mode in ["pool access first", "pool access later"] {
        matches_in_place(mode, &[("SOFTGPU_DEVICES", "2"), ("DEBUG_HIP_MEM_POOL_VMHEAP", "0")]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_read_only_mapping_is_filled_and_stays_read_only() {
    matches_in_place("read only", &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn memory_is_imported_by_its_descriptor() {
    matches_in_place("descriptor", &[]);
    matches_in_place("descriptor to child", &[]);
    let plain_pools = [("DEBUG_HIP_MEM_POOL_VMHEAP", "0")];
    record("pool to child", &plain_pools).replay(&[], &plain_pools).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_handle_can_be_opened_twice_after_its_owners_last_call() {
    matches_in_place("opened twice", &[]);
    let recording = record("second opened twice", &[]);
    for _ in 0..5 {
        recording.replay(&[], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_replay_without_virtual_memory_counts_if_both_outcomes_repeat() {
    let recording = record("disguised", &[]);
    let report = recording.replay(&[], &[("SOFTGPU_ADDRESS_HINTS", "0")]).is("match");
    report.says("this is a replay without virtual memory: with it, call");
    let varying = Program::named("device_clock").record(&[]);
    replay(&varying.path, &[], &[]).is("diverged").says("without virtual memory differs too");
}

#[test]
#[ignore = "needs ROCm"]
fn a_worker_may_open_many_files_and_leaves_no_core() {
    let recording = Program::named("hang").record(&[]);
    let script = r#"ulimit -Sn 64 && ulimit -Sc hard && exec "$0" replay --timeout 60 "$1""#;
    let mut command = Command::new("bash");
    command.args(["-c", script, env!("CARGO_BIN_EXE_hiptape")]).arg(&recording.path);
    let mut supervisor = command.stdout(Stdio::null()).spawn().unwrap();
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let limits = std::iter::repeat_with(|| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        let worker = read(format!("/proc/{0}/task/{0}/children", supervisor.id()));
        let has_started = read(format!("/proc/{}/maps", worker.trim())).contains("libamdhip64");
        has_started.then(|| read(format!("/proc/{}/limits", worker.trim())))
    });
    let limits = limits.take(1500).flatten().next();
    supervisor.kill().unwrap();
    supervisor.wait().unwrap();
    let limits = limits.expect("a worker starts");
    let soft_and_hard = |name: &str| {
        let line = limits.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().take(2).collect::<Vec<_>>()
    };
    assert_eq!(soft_and_hard("Max core file size"), ["0", "0"]);
    let files = soft_and_hard("Max open files");
    assert!(files[0] == files[1] && files[0] != "64", "{limits}");
}
