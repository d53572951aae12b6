//! A failed call has its stack, and a GPU's fault its address.

use crate::build::compile;
use crate::harness::{Ran, Recording, assert_contains, checkout};
use hiptape_formats::ids::StackId;
use hiptape_formats::trace::{StackFrame, Trace};
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "tests/programs/recorder/failures.hip";

fn program() -> PathBuf {
    compile("hipcc", SOURCE, &["-Xarch_host", "-g"])
}

fn line_that(comment: &str) -> u32 {
    let source = std::fs::read_to_string(checkout().join(SOURCE)).unwrap();
    source.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap() as u32 + 1
}

/// Each call that has more of a stack than its line, by its function's name.
fn stacks(trace: &Trace) -> Vec<(&str, StackId)> {
    let mut found = Vec::new();
    let visited = trace.for_each_call(|call| {
        let whole = call.stack().filter(|id| trace.facts.stacks[id].len() > 1);
        found.extend(whole.map(|id| (trace.model[call.function].name.as_str(), id)));
        Ok(())
    });
    visited.map(|()| found).unwrap()
}

fn places(frames: &[StackFrame]) -> Vec<(&str, u32)> {
    let own = frames.iter().filter(|frame| frame.file.as_ref().is_some_and(|file| file.ends_with(SOURCE)));
    own.map(|frame| (frame.function.as_deref().unwrap(), frame.line.unwrap())).collect()
}

#[test]
#[ignore = "needs ROCm"]
fn a_failed_call_has_its_stack_which_is_stored_once() {
    let recording = Recording::of(&[program()], &[]);
    assert_eq!(recording.ran.status, 0, "{}", recording.ran.stderr);
    let trace = Trace::open(&recording.path).unwrap();
    let [first, second] = [0, 6].map(|index| stacks(&trace)[index].1);
    assert_eq!(stacks(&trace), [&[("hipSetDevice", first); 6][..], &[("hipGetDevice", second)]].concat());
    let frames = &trace.facts.stacks;
    assert_eq!(frames.values().filter(|frames| frames.len() > 1).count(), 2);
    assert_eq!(
        places(&frames[&first]),
        [("choose(int)", line_that("chooses")), ("fail_alike()", line_that("repeats"))]
    );
    assert_eq!(places(&frames[&second]), [("ask_nowhere()", line_that("asks")), ("main", line_that("inlines"))]);
    let StackFrame { object, offset, .. } = &frames[&first][0];
    let found = Ran::of(Command::new("addr2line").args(["-e", object, &format!("{offset:#x}")])).succeeded();
    assert_contains(&found.stdout, &format!("failures.hip:{}", line_that("chooses")));
}

#[test]
#[ignore = "needs ROCm"]
fn on_request_launches_allocations_and_frees_have_stacks_too() {
    let recording = Recording::with_options(&["--stacks"], &[program()], &[]);
    let trace = Trace::open(&recording.path).unwrap();
    let in_main = |(name, id)| (name, places(&trace.facts.stacks[&id]).pop().unwrap().1);
    let launch = ("hipLaunchKernel", line_that("launches"));
    assert_eq!(
        stacks(&trace).into_iter().take(4).map(in_main).collect::<Vec<_>>(),
        [("hipMalloc", line_that("allocates")), launch, launch, ("hipFree", line_that("frees"))]
    );
}

#[test]
#[ignore = "needs ROCm"]
fn a_stripped_program_gets_addresses_and_no_wrong_names() {
    let folder = tempfile::tempdir().unwrap();
    let stripped = folder.path().join("stripped");
    Ran::of(Command::new("strip").arg("-o").args([&stripped, &program()])).succeeded();
    let trace = Trace::open(&Recording::of(&[&stripped], &[]).path).unwrap();
    let frames = &trace.facts.stacks[&StackId(1)];
    assert_eq!((frames[0].object.as_ref(), &frames[0].function, frames[0].line), (stripped.as_path(), &None, None));
    // Between these two lies a function of libc that has no exported name.
    let names: Vec<_> = frames.iter().filter_map(|frame| frame.function.as_deref()).collect();
    assert!(names.iter().all(|name| name.starts_with("__libc_start_")) && !names.is_empty(), "{names:?}");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_is_recorded_and_passed_on_even_if_the_runtime_aborts() {
    for (survives, status) in [("1", 1), ("0", 128 + libc::SIGABRT)] {
        let env = [("HIP_SKIP_ABORT_ON_GPU_ERROR", survives), ("SOFTGPU_DEVICES", "2")];
        let plain = Ran::of(Command::new(program()).arg("fault").envs(env));
        let recording = Recording::of(&[program(), "fault".into()], &env);
        let (address, rest) = recording.ran.stdout.split_once('\n').unwrap();
        assert_eq!((plain.status, recording.ran.status), (status, status));
        assert_eq!(plain.stdout.split_once('\n').unwrap().1, rest);
        let facts = Trace::open(&recording.path).unwrap().facts;
        let [fault] = facts.faults[..] else { panic!("{:?}", facts.faults) };
        let last_device = facts.processes[0].devices.len() as u32 - 1;
        assert_eq!(
            (format!("{:#x}", fault.address), fault.reasons, fault.device),
            (address.into(), 1, Some(last_device))
        );
        let calls = recording.calls();
        let launch = calls.iter().rfind(|call| call["name"] == "hipLaunchKernel").unwrap();
        assert!(launch["start_ns"].as_u64().unwrap() < fault.time_ns);
    }
}
