//! `--keep` holds the end of the run, however that comes.

use super::{Running, has_checkpoint, job, own_calls, record, steps_in};
use crate::doctor::Findings;
use crate::harness::{Env, Recording, assert_contains, replay};
use crate::invisible::wait_until;
use crate::nothing_lost::on_a_small_disk;
use hiptape_formats::trace::Trace;
use std::path::Path;

/// The job runs until its start has been dropped, and then does this.
fn ending_with(options: &str, words: &str, env: Env) -> Recording {
    let mut running = Running::start(options, &format!("until-told {words}"), env);
    running.await_checkpoint();
    running.go_on();
    let recording = running.finish();
    assert!(has_checkpoint(&recording.path));
    assert_eq!(recording.folder.path().read_dir().unwrap().count(), 1);
    recording
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_at_the_end_is_reproduced_from_at_least_the_time_asked_for() {
    let recording = ending_with("--keep 0.2s", "fault", &[]);
    assert_eq!(recording.ran.status, 1);
    let trace = Trace::open(&recording.path).unwrap();
    assert!(trace.duration_ns() - trace.start_ns() >= 200_000_000);
    recording.replay(&[], &[]).is("reproduced");
    assert_eq!(Findings::of(&recording.path, &[]).kinds("error"), ["gpu-fault"]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_hang_that_outlasts_the_time_is_reproduced() {
    for env in [&[][..], &[("POLL", "1")]] {
        let recording = ending_with("--keep 50ms", "hang 2", env);
        assert_eq!(recording.ran.status, 137);
        recording.replay(&["--timeout", "1"], &[]).is("reproduced");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_light_ring_still_shows_a_fault_and_a_hang() {
    for (words, kind) in [("fault", "gpu-fault"), ("hang 6", "hang")] {
        let recording = ending_with("--light --keep 50ms", words, &[]);
        assert_contains(&Findings::of(&recording.path, &[]).text(), kind);
        assert!(recording.path.metadata().unwrap().len() < 200_000);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn what_is_there_replays_after_sigkill_of_the_program_or_of_hiptape() {
    let recording = ending_with("--keep 50ms", "kill", &[]);
    assert_eq!(recording.ran.status, 137);
    recording.replay(&[], &[]).is("match");

    let mut running = Running::start("--keep 50ms", "until-told steps 3000 print", &[]);
    running.await_checkpoint();
    running.recorder.kill().unwrap();
    let recording = running.finish();
    assert_contains(&recording.ran.stdout, "result: ");
    let report = recording.replay(&[], &[]).is("incomplete").says("calls are intact");
    assert!(report.json["checked_bytes"].as_u64() > Some(0) && report.json["first_difference"].is_null());
}

#[test]
#[ignore = "needs ROCm"]
fn save_writes_a_trace_that_replays_while_the_job_goes_on() {
    let running = Running::start("--keep 50ms", "thread until-told leave", &[]);
    running.await_checkpoint();
    for name in ["a trace-saved.hiptape", "a trace-saved-2.hiptape"] {
        assert_contains(&running.control("save").succeeded().stdout, name);
        let saved = running.folder.path().join(name);
        assert!(has_checkpoint(&saved));
        replay(&saved, &[], &[]).is("match");
    }
    running.finish().replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_program_that_never_waits_is_drained() {
    let waits_in = |path: &Path| own_calls(path).iter().filter(|name| *name == "hipStreamSynchronize").count();
    let mut running = Running::start("--keep 50ms", "steps 1 unwaited-until-told steps 1", &[]);
    wait_until(|| has_checkpoint(&running.path) && steps_in(&running.path) == 0 && waits_in(&running.path) == 0);
    running.go_on();
    let recording = running.finish();
    assert_eq!(waits_in(&recording.path), 1);
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn each_of_two_processes_is_kept() {
    let running = Running::start("--keep 50ms", "fork until-told steps 1", &[]);
    let checkpoints = |trace: Trace| trace.facts.processes.iter().filter(|it| it.checkpoint.is_some()).count();
    wait_until(|| Trace::open(&running.path).is_ok_and(|trace| checkpoints(trace) == 2));
    running.finish().replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn much_memory_spaces_checkpoints_out_and_record_says_so() {
    let recording = record("--keep 10ms", "filled-mib 400 ms 300");
    assert_contains(&recording.ran.stderr, "--keep keeps more than was asked");
    assert!(!has_checkpoint(&recording.path));
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn max_size_bounds_it_and_the_fault_is_still_there() {
    let recording = record("--keep 1h --max-size 20MB", "batch-kib 256 steps 300 fault");
    assert!(!recording.ran.stderr.contains("recording has stopped"), "{}", recording.ran.stderr);
    assert!(recording.path.metadata().unwrap().len() <= 20_000_000 && steps_in(&recording.path) < 100);
    assert_contains(&recording.ran.stderr, "keeps less");
    recording.replay(&[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn without_room_for_a_checkpoint_it_says_so_and_stops_at_max_size() {
    let recording = record("--keep 1h --max-size 10MB", "noise-mib 6 batch-kib 256 ms 300 steps 40 print");
    // The lack of room can show before a checkpoint is begun, or while it is written.
    let said = &recording.ran.stderr;
    assert!(said.contains("needs more room") || said.contains("a checkpoint was dropped"), "{said}");
    assert_contains(&recording.ran.stderr, "it may not grow past 10000000 bytes");
    assert!(recording.ran.status == 0 && recording.path.metadata().unwrap().len() <= 10_000_000);
}

#[test]
#[ignore = "needs ROCm"]
fn on_a_disk_that_is_too_small_for_the_time_the_fault_is_still_there() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("disk")).unwrap();
    let command = job("batch-kib 256 steps 400 fault").join(" ");
    let script = format!(r#""$0" record --keep 1h --reserve 0 -o disk/trace -- {command} || cp disk/trace ."#);
    let ran = on_a_small_disk(folder.path(), "disk".as_ref(), "32m", &script).succeeded();
    assert_contains(&ran.stderr, "keeps less");
    replay(&folder.path().join("trace"), &[], &[]).is("reproduced");
}
