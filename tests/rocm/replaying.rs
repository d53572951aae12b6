//! A replay's verdict, when the machine, the options or the trace are not the plain ones.

use crate::harness::{Recording, checkout, replay};
use crate::mutate::{Mutation, mutate};
use crate::programs::Program;
use std::process::Command;

#[test]
#[ignore = "needs ROCm"]
fn the_sample_trace_replays() {
    replay(&checkout().join("examples/sample.hiptape"), &[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_gpu_that_runs_no_kernels_never_matches() {
    for name in ["launch", "shared_memory", "managed_variable", "double_buffering", "graph_capture"] {
        let report = Program::named(name).record(&[]).replay(&[], &[("SOFTGPU_EXECUTE", "0")]);
        assert_ne!(report.verdict(), "match", "{name}: {}", report.text);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_difference_names_the_copy_and_the_offset() {
    let recording = Program::named("device_clock").record(&[]);
    let difference = &recording.replay(&[], &[]).is("diverged").json["first_difference"];
    assert_eq!(recording.calls()[difference["seq"].as_u64().unwrap() as usize]["name"], "hipMemcpyAsync");
    assert!((16..24).contains(&difference["offset"].as_u64().unwrap()), "{difference}");
}

#[test]
#[ignore = "needs ROCm"]
fn unwritten_bytes_can_be_left_out() {
    let report = Program::named("unwritten_bytes").record(&[]).replay(&["--ignore-unwritten"], &[]).is("match");
    assert!((120..=128).contains(&report.json["checked_bytes"].as_u64().unwrap()), "{}", report.text);
}

#[test]
#[ignore = "needs ROCm"]
fn a_tolerance_is_the_users_choice() {
    let recording = Program::named("rounding").record(&[]);
    recording.replay(&["--tolerance", "f32:1e-3"], &[]).is("match");
    recording.replay(&["--tolerance", "F32:1e-9"], &[]).is("diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_is_reproduced_whether_or_not_the_runtime_aborts() {
    let aborting = [("HIP_SKIP_ABORT_ON_GPU_ERROR", "0"), ("SOFTGPU_ABORT_ON_FAULT", "1")];
    for (there, here) in [(&aborting[..], &aborting[..]), (&aborting, &[]), (&[], &aborting)] {
        Program::named("gpu_fault").record(there).replay(&[], here).is("reproduced");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_failure_that_does_not_happen_again_is_a_difference() {
    for name in ["gpu_fault", "hang"] {
        Program::named(name).record(&[]).replay(&[], &[("SOFTGPU_EXECUTE", "0")]).is("diverged");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn devices_can_be_swapped_but_not_missing() {
    let recording = Program::named("peers").record(&[]);
    recording.replay(&["--device-map", "0=1,1=0"], &[("SOFTGPU_DEVICES", "2")]).is("match");
    recording
        .replay(&["--device-map", "0=1,1=7"], &[("SOFTGPU_DEVICES", "2")])
        .is("incomplete")
        .says("--device-map needs device 7");
    recording.replay(&[], &[("HIP_VISIBLE_DEVICES", "0")]).is("incomplete").says("used device 1");
    recording.replay(&[], &[("SOFTGPU_DEVICES", "0")]).is("incomplete").says("no GPU");
    let on_the_second =
        Program::named("identity").record(&[]).replay(&["--device-map", "0=1"], &[("SOFTGPU_DEVICES", "2")]);
    on_the_second.is("match").says("hipDeviceGetPCIBusId describes this machine");
}

#[test]
#[ignore = "needs ROCm"]
fn another_amount_of_memory_is_no_difference_of_the_programs() {
    let (program, little) = (Program::named("identity"), [("SOFTGPU_MEMORY_MB", "64")]);
    program.record(&little).replay(&[], &[]).is("incomplete").says("ran out of memory there");
    program.record(&[]).replay(&[], &little).is("incomplete").says("more free memory");
}

#[test]
#[ignore = "needs ROCm"]
fn host_memory_that_the_recorded_gpu_saw_elsewhere_replays() {
    let moved = [("SOFTGPU_MOVE_REGISTERED", "1")];
    let recording = Program::named("shared_memory").record(&moved);
    recording.replay(&[], &[]).is("match");
    recording.replay(&[], &moved).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn the_report_says_when_pointers_were_translated() {
    let recording = Program::named("launch").record(&[]);
    recording.replay(&[], &[("SOFTGPU_ADDRESS_HINTS", "0")]).is("match").says("pointers were translated");
    assert!(!recording.replay(&[], &[]).text.contains("translated"));
}

#[test]
#[ignore = "needs ROCm"]
fn a_cut_off_trace_never_matches() {
    let recording = Program::named("launch").record(&[]);
    let bytes = std::fs::read(&recording.path).unwrap();
    std::fs::write(&recording.path, &bytes[..bytes.len() - 1]).unwrap();
    assert_eq!(recording.replay(&[], &[]).is("incomplete").says("cut off").json["checked_bytes"], 256);
}

#[test]
#[ignore = "needs ROCm"]
fn code_for_another_gpu_is_refused_before_anything_runs() {
    let recording = Program::named("launch").on("gfx942").record(&[]);
    recording.replay(&["--cpu"], &[]).is("match");
    let report = recording.replay(&[], &[]).is("incomplete").says("the recorded code is for gfx942");
    assert_eq!(report.json["calls"], 0);
}

#[test]
#[ignore = "needs ROCm"]
fn a_library_that_talks_to_the_network_is_named() {
    let recording = Program::named("launch").record(&[]);
    let networked = recording.folder.path().join("networked.hiptape");
    mutate(&recording.path, &networked, Mutation::CallFromRccl);
    replay(&networked, &[], &[]).is("incomplete").says("librccl");
}

#[test]
#[ignore = "needs ROCm"]
fn memory_of_a_process_that_was_not_recorded_is_named() {
    let recording = Program::named("ipc").record(&[]);
    let alone = recording.folder.path().join("alone.hiptape");
    assert!(mutate(&recording.path, &alone, Mutation::DropExport));
    replay(&alone, &[], &[]).is("incomplete").says("the process that exported it was not recorded");
}

#[test]
#[ignore = "needs ROCm"]
fn a_program_that_polls_for_ever_hangs_too() {
    let recording = Program::named("hang").record(&[("POLL", "1")]);
    recording.replay(&["--timeout", "1s"], &[]).is("reproduced").says("(hipStreamQuery) hangs again");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_beside_a_live_allocation_is_reproduced() {
    let unpacked = [("SMALL", "1"), ("HSA_DISABLE_FRAGMENT_ALLOCATOR", "1")];
    Program::named("gpu_fault").record(&unpacked).replay(&[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn memory_is_placed_even_without_address_randomisation() {
    let program = Program::named("shared_memory").build().remove(0);
    let recording = Recording::of(&["setarch".into(), "-R".into(), program], &[]);
    let replayer = Command::new("setarch")
        .args(["-R", env!("CARGO_BIN_EXE_hiptape"), "replay"])
        .arg(&recording.path)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&replayer.stdout);
    assert!(report.starts_with("match") && !report.contains("translated"), "{report}");
}

#[test]
#[ignore = "needs ROCm"]
fn one_process_of_a_trace_can_be_picked() {
    let recording = Program::named("children").record(&[]);
    let calls = recording.calls();
    let pid = calls.iter().find(|call| call["name"] == "hipLaunchKernel").unwrap()["pid"].to_string();
    let report = recording.replay(&["--process", &pid], &[]).is("match").says(&format!("only process {pid} was"));
    assert_eq!(report.json["checked_bytes"], 256);
}
