//! A child is recorded however it is started. One that cannot be is a gap, if it uses the GPU.

use crate::build::{compile, rocm_library};
use crate::clients::client;
use crate::harness::{Env, Recording, assert_contains, hiptape};
use crate::invisible::c_program;
use hiptape_formats::trace::Trace;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

fn starter(flags: &[&str]) -> PathBuf {
    compile("gcc", "tests/programs/recorder/starter.c", flags)
}

fn gaps(recording: &Recording) -> Vec<String> {
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    Trace::open(&recording.path).unwrap().facts.gaps
}

#[track_caller]
fn assert_recorded(command: &[PathBuf]) {
    let recording = Recording::of(command, &[]);
    assert_eq!((recording.ran.stdout.as_str(), gaps(&recording)), ("there and back\n", vec![]), "{command:?}");
    assert!(recording.ran.stderr.starts_with("hiptape: wrote 3 calls"), "{:#?}", recording.ran);
}

#[test]
#[ignore = "needs ROCm"]
fn a_child_with_an_environment_of_its_own_is_recorded() {
    let program = client(&["-lamdhip64"]);
    for way in "execve execvp execle fexecve execveat posix_spawn vfork system popen many".split(' ') {
        assert_recorded(&[starter(&[]), way.into(), program.clone()]);
    }
    let python = "import os, subprocess, sys
subprocess.run(sys.argv[1], env={'LD_LIBRARY_PATH': os.getenv('LD_LIBRARY_PATH', '')}, check=True)";
    assert_recorded(&["python3".into(), "-c".into(), python.into(), program.clone()]);
    assert_recorded(&["env".into(), "LD_PRELOAD=".into(), "HIPTAPE_SESSION=".into(), program.clone()]);
    assert_recorded(&["env".into(), "LD_PRELOAD=libjemalloc.so.2".into(), program]);
    let sanitized = client(&["-fsanitize=address", "-lamdhip64"]);
    assert_recorded(&["env".into(), "ASAN_OPTIONS=detect_leaks=0".into(), sanitized]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_child_that_cannot_reach_the_library_is_not_troubled_with_it() {
    let recording = Recording::of(&["unshare", "-r", "sh", "-c", "echo \"$LD_PRELOAD\""], &[]);
    assert_eq!((recording.ran.stdout.as_str(), gaps(&recording)), ("\n", vec![]));
    assert!(recording.ran.stderr.starts_with("hiptape: "), "{}", recording.ran.stderr);
}

/// A step for `steps.c` that lasts until the test has seen a report, or for a minute.
const UNTIL_REPORTED: [&str; 2] = ["run", "timeout 60 sh -c 'until [ -e seen ]; do sleep 0.02; done'"];

/// The one gap that is reported while the command runs, and is in the trace.
#[track_caller]
fn reported_gap(words: &[&str], env: Env) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = hiptape();
    command.args(["record", "-o", "trace", "--"]).args(words).args(UNTIL_REPORTED).envs(env.iter().copied());
    let mut job = command.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    let report = lines.next().unwrap();
    std::fs::write(folder.path().join("seen"), "").unwrap();
    assert!(job.wait().unwrap().success() && lines.next().unwrap().starts_with("hiptape: wrote"), "{report}");
    let gaps = Trace::open(&folder.path().join("trace")).unwrap().facts.gaps;
    assert!(gaps.len() == 1 && report.contains(&gaps[0]), "{gaps:?}");
    assert_contains(&report, "used the GPU, and was not recorded");
    report
}

#[test]
#[ignore = "needs ROCm"]
fn a_process_that_escapes_is_a_gap_only_if_it_uses_the_gpu() {
    let (steps, hip) = (c_program("steps.c", &["-lamdhip64"]), rocm_library("libamdhip64.so"));
    let own_namespace = compile("gcc", "tests/programs/recorder/own_namespace.c", &[]);
    let (fixed, dynamic) = (starter(&["-static"]), starter(&[]));
    let (steps, env) = (steps.to_str().unwrap(), &[("HIP_LIBRARY", hip.to_str().unwrap())]);
    for (start, busy, idle, cause) in [
        (
            &fixed,
            &["vfork", steps, "uploads", "1"][..],
            &["vfork", "/bin/sleep", "0.1"][..],
            "without the recorder's library",
        ),
        (
            &dynamic,
            &["syscall", steps, "uploads", "1"],
            &["syscall", "/bin/sleep", "0.1"],
            "without the recorder's library",
        ),
        (&own_namespace, &[], &[], "dlmopen"),
    ] {
        let start = [start.to_str().unwrap()];
        assert_contains(&reported_gap(&[&start, busy].concat(), env), cause);
        assert_eq!(gaps(&Recording::of(&[&start, idle].concat(), env)), [""; 0]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_process_that_escapes_is_a_gap_though_its_parent_has_ended() {
    // It cannot reach the library from its namespace. The command lasts until it has closed the pipe.
    let script = r#"(unshare -r "$0" uploads 1 "$@" &) | cat"#;
    reported_gap(&["sh", "-c", script, c_program("steps.c", &["-lamdhip64"]).to_str().unwrap()], &[]);
}
