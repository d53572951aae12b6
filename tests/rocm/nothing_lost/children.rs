//! A child is recorded however it is started. One that cannot be is a gap, if it uses the GPU.

use crate::build::{compile, rocm_library};
use crate::clients::client;
use crate::harness::{Recording, assert_contains, hiptape};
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

#[test]
#[ignore = "needs ROCm"]
fn a_process_that_escapes_is_a_gap_only_if_it_uses_the_gpu() {
    let (steps, hip) = (c_program("steps.c", &["-lamdhip64"]), rocm_library("libamdhip64.so"));
    let own_namespace = compile("gcc", "tests/programs/recorder/own_namespace.c", &[]);
    let (fixed, dynamic) = (starter(&["-static"]), starter(&[]));
    let (steps, work) = (steps.to_str().unwrap(), ["run", "sleep 0.3"]);
    for (start, busy, idle, cause) in [
        (&fixed, &["vfork", steps][..], &["vfork", "/bin/sleep", "0.1"][..], "without the recorder's library"),
        (&dynamic, &["syscall", steps], &["syscall", "/bin/sleep", "0.1"], "without the recorder's library"),
        (&own_namespace, &[], &[], "dlmopen"),
    ] {
        let record = |words: &[&str]| {
            Recording::of(&[&[start.to_str().unwrap()], words].concat(), &[("HIP_LIBRARY", hip.to_str().unwrap())])
        };
        let recording = record(&[busy, &work].concat());
        let found = gaps(&recording);
        assert!(found.len() == 1 && found[0].contains("used the GPU") && found[0].contains(cause), "{found:?}");
        assert_contains(&recording.ran.stderr, &found[0]);
        assert_eq!(gaps(&record(idle)), [""; 0]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_process_that_escapes_is_a_gap_though_its_parent_has_ended() {
    // It cannot reach the library from its namespace. The command lasts until it has closed the pipe.
    let script = r#"(unshare -r "$0" uploads 1 run 'sleep 0.3' &) | cat"#;
    let steps = c_program("steps.c", &["-lamdhip64"]);
    let found = gaps(&Recording::of(&["sh", "-c", script, steps.to_str().unwrap()], &[]));
    assert!(found.len() == 1 && found[0].contains("used the GPU"), "{found:?}");
}

#[test]
#[ignore = "needs ROCm"]
fn a_gap_is_reported_while_the_command_runs() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = hiptape();
    command.arg("record").arg(starter(&[])).arg("syscall").arg(c_program("steps.c", &["-lamdhip64"]));
    command.args(["uploads", "1", "pause", "here"]).current_dir(&folder);
    let mut job = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The command is waiting for its input.
    let mut lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_contains(&lines.next().unwrap(), "used the GPU, and was not recorded");
    assert!(job.wait().unwrap().success() && lines.next().unwrap().starts_with("hiptape: wrote"));
}
