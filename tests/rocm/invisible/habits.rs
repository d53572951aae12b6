//! Whatever a program does, it does the same when recorded, and its calls are there.

use super::{c_program, count, habit, unnoticed};
use crate::build::rocm_library;
use crate::harness::{assert_contains, checkout};
use hiptape_formats::trace::Trace;

/// Each habit, a function, and its calls, their threads and their processes.
macro_rules! habits {
    ($($name:ident: $function:literal $counts:expr;)*) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $name() {
            assert_eq!(count(&unnoticed(&habit(stringify!($name)), &[]), $function), $counts);
        }
    )*};
}

habits! {
    errors: "hipPeekAtLastError" [7, 2, 1];
    signals: "hipGetDeviceCount" [1, 1, 1];
    forks: "hipGetErrorName" [20, 20, 20];
    execs: "hipLaunchKernel" [2, 2, 2];
    daemonizes: "hipLaunchKernel" [1, 1, 1];
    closes_descriptors: "hipGetDevice" [50_000, 1, 1];
    threads: "hipGetDevice" [1000, 1000, 1];
    cancels: "hipGetDevice" [1, 1, 1];
    exit_handlers: "hipGetDevice" [4, 2, 1];
}

#[test]
#[ignore = "needs ROCm"]
fn exceptions_pass_through_hip() {
    let recording = unnoticed(&habit("throws"), &[]);
    assert_contains(&recording.ran.stdout, "caught 7\ncaught 7\n");
    let calls = recording.calls();
    let thrown = calls.iter().filter(|call| call["result"] == "exception").map(|call| &call["name"]);
    assert_eq!(thrown.collect::<Vec<_>>(), ["hipGetDevice", "hipMemset"]);
    assert_eq!(count(&recording, "hipLaunchKernel"), [1, 1, 1]);
}

#[test]
#[ignore = "needs ROCm"]
fn pythons_multiprocessing() {
    let script = checkout().join("tests/programs/recorder/workers.py");
    let recording = unnoticed(&["python3".into(), "-B".into(), script, rocm_library("libamdhip64.so")], &[]);
    assert_eq!((recording.ran.stdout.as_str(), count(&recording, "hipMemcpy")), ("0\n1\n2\n", [6, 3, 3]));
}

#[test]
#[ignore = "needs ROCm"]
fn closes_hip_and_opens_it_again() {
    let hip = || rocm_library("libamdhip64.so");
    let mut command = vec![c_program("runtimes.c", &[])];
    command.extend((0..5).flat_map(|_| [hip(), "-".into()]).chain([hip()]));
    let recording = unnoticed(&command, &[]);
    assert_contains(&recording.ran.stdout, "gone");
    assert_eq!([count(&recording, "hipGetErrorName"), count(&recording, "hipMemcpy")], [[5, 1, 1], [2, 1, 1]]);
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn two_copies_of_hip() {
    let folder = tempfile::tempdir().unwrap();
    let (hip, copy) = (rocm_library("libamdhip64.so"), folder.path().join("libbundled.so"));
    std::fs::copy(&hip, &copy).unwrap();
    let recording = unnoticed(&[c_program("runtimes.c", &[]), hip.clone(), copy, hip], &[]);
    assert_eq!(count(&recording, "hipMemcpy"), [6, 1, 1]);
    assert_eq!(Trace::open(&recording.path).unwrap().facts.processes[0].libraries.len(), 2);
    recording.replay(&[], &[]).is("match");
}
