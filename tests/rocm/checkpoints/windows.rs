//! Each way to begin and end a window.

use super::{Running, has_checkpoint, job, own_calls, record, record_unnoticed, steps_in};
use crate::doctor::Findings;
use crate::harness::{Ran, assert_contains, hiptape, replay};
use crate::mutate::{Mutation, mutate};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{SpanKind, Trace};

#[test]
#[ignore = "needs ROCm"]
fn a_window_of_ranges_holds_just_those_steps_and_replays_by_itself() {
    let recording = record_unnoticed("--start range:step#20 --stop range:step#23", "steps 30 print", &[]);
    assert_eq!(recording.ran.stderr.lines().count(), 1, "{}", recording.ran.stderr);
    let calls = own_calls(&recording.path);
    assert_eq!((&*calls[0], &*calls[calls.len() - 1]), ("roctxRangePushA", "roctxRangePop"));
    assert_eq!(steps_in(&recording.path), 3);
    recording.replay(&[], &[]).is("match");
    recording.replay(&["--cpu"], &[]).is("match");
    Findings::of(&recording.path, &[]).are(&[], &[]);
    let mutated = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &mutated, Mutation::DropFirstLaunch));
    assert_ne!(replay(&mutated, &[], &[]).verdict(), "match");
    // HIP's timing was off until the window began.
    let spans = Trace::open(&recording.path).unwrap().spans_of(Seq(0)..Seq(u64::MAX)).unwrap();
    assert_eq!(spans.into_iter().filter(|span| span.kind == SpanKind::Kernel).count(), 6);
}

#[test]
#[ignore = "needs ROCm"]
fn the_programs_profiler_calls_make_a_window_and_a_later_fault_is_not_in_it() {
    let recording =
        record("--start PROFILER --stop profiler", "unprofile steps 5 profile steps 2 unprofile steps 5 fault");
    assert_eq!((recording.ran.status, steps_in(&recording.path)), (1, 2), "{}", recording.ran.stderr);
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_window_by_time_is_complete_while_the_job_goes_on() {
    let mut running = Running::start("--start 0.2s", "steps 1 pause until-told", &[]);
    running.await_pause();
    std::thread::sleep(std::time::Duration::from_millis(300));
    running.go_on();
    crate::invisible::wait_until(|| steps_in(&running.path) > 2);
    let recording = running.finish();
    let visited = Trace::open(&recording.path).unwrap().for_each_call(|call| {
        assert!(call.start_ns >= 200_000_000);
        Ok(())
    });
    visited.unwrap();
    recording.replay(&[], &[]).is("match");

    let running = Running::start("--stop 300ms", "until-told", &[]);
    crate::invisible::wait_until(|| Trace::open(&running.path).is_ok_and(|trace| trace.is_cut()));
    assert_eq!(running.finish().ran.status, 0);
}

#[test]
#[ignore = "needs ROCm"]
fn a_process_that_starts_inside_the_window_is_recorded_whole() {
    let mut running = Running::start("--start manual", &format!("pause exec {}", job("steps 2 fault").join(" ")), &[]);
    running.await_pause();
    running.control("start").succeeded();
    running.go_on();
    let recording = running.finish();
    assert!(
        steps_in(&recording.path) == 2 && !recording.ran.stderr.contains("never began"),
        "{}",
        recording.ran.stderr
    );
    recording.replay(&[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn control_begins_and_ends_a_window() {
    let mut running = Running::start("--start manual", "steps 4 pause steps 3 pause steps 9 pause", &[]);
    running.await_pause();
    assert_contains(&running.control("save").stderr, "its window has not begun");
    running.control("start").succeeded();
    running.go_on();
    running.await_pause();
    assert_contains(&running.control("STOP").succeeded().stdout, "is complete");
    running.go_on();
    running.await_pause();
    assert_eq!(steps_in(&running.path), 3);
    replay(&running.path, &[], &[]).is("match");
    let refused = running.control("start");
    assert_eq!(refused.status, 2);
    assert_contains(&refused.stderr, "its recording has ended");
    assert_eq!(running.finish().ran.status, 0);
}

#[test]
#[ignore = "needs ROCm"]
fn control_saves_and_stops_an_ordinary_recording_too() {
    let mut running = Running::start("", "steps 2 pause steps 3 pause steps 3000", &[]);
    running.await_pause();
    running.control("save -o early").succeeded();
    assert_contains(&running.control("save -o early").stderr, "it exists");
    running.go_on();
    running.await_pause();
    running.control("stop").succeeded();
    let recording = running.finish();
    let early = recording.folder.path().join("early");
    assert_eq!((recording.ran.status, steps_in(&early), steps_in(&recording.path)), (0, 2, 5));
    replay(&early, &[], &[]).is("match");
    recording.replay(&[], &[]).is("match");
}

#[test]
fn control_names_what_is_wrong_with_a_pid() {
    let control = |pid: u32| Ran::of(hiptape().args(["control", &pid.to_string(), "stop"]));
    for (ran, cause) in
        [(control(u32::MAX), "there is no process"), (control(std::process::id()), "is no `hiptape record`")]
    {
        assert_eq!(ran.status, 2);
        assert_contains(&ran.stderr, cause);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_window_that_never_begins_is_explained() {
    for (start, cause) in [("range:Step", "no roctx range was named exactly `Step`"), ("1h", "the command ended after")]
    {
        let recording = record(&format!("--start {start}"), "steps 2");
        assert_contains(&recording.ran.stderr, cause);
        assert_eq!((recording.ran.status, recording.calls().len()), (0, 0));
    }
    let backwards = record("--start 2min --stop 90s", "steps 2");
    assert!(backwards.ran.status == 2 && !backwards.path.exists(), "{}", backwards.ran.stderr);
}

#[test]
#[ignore = "needs ROCm"]
fn each_process_has_its_own_window_after_fork_and_exec() {
    let again = format!("steps 6 exec {}", job("steps 6").join(" "));
    for words in ["fork steps 6", &again] {
        let recording = record("--start range:step#3 --stop range:step#5", words);
        let facts = Trace::open(&recording.path).unwrap().facts;
        assert_eq!(facts.processes.iter().filter(|process| process.checkpoint.is_some()).count(), 2, "{words}");
        assert_eq!(steps_in(&recording.path), 4, "{words}");
        recording.replay(&[], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn repeated_bytes_take_no_room_and_memory_that_cannot_fit_is_refused_first() {
    let filled = record("--start range:step#2 --max-size 4MB", "filled-mib 64 steps 3");
    assert!(has_checkpoint(&filled.path) && filled.path.metadata().unwrap().len() < 200_000, "{}", filled.ran.stderr);
    filled.replay(&[], &[]).is("match");

    let noise = record_unnoticed("--start range:step#2 --max-size 4MB", "noise-mib 8 steps 3 print", &[]);
    assert_contains(&noise.ran.stderr, "no checkpoint could be taken, because the GPU's memory needs more room");
    assert!(noise.path.metadata().unwrap().len() < 200_000);
}
