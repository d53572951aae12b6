//! What `record` and `replay` do without ROCm: the command's input, output, signals and status are its own.

mod children;
mod files;
mod signals;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

fn hiptape(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hiptape"));
    command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn record_script(folder: &Path, script: &str) -> Command {
    let mut command = hiptape(folder);
    command.args(["record", "-o", "t.hiptape", "--", "bash", "-c", script]);
    command
}

fn parts(output: Output) -> (i32, String, String) {
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < 120, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[test]
fn input_output_and_status_are_the_commands() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = record_script(folder.path(), "cat; exit 7").spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"through").unwrap();
    let (status, stdout, stderr) = parts(child.wait_with_output().unwrap());
    assert_eq!((status, stdout.as_str()), (7, "through"));
    assert!(stderr.contains("no HIP call was seen"), "{stderr}");
}

#[test]
fn a_killed_command_gives_128_plus_its_signal() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(parts(record_script(folder.path(), "kill -9 $$").output().unwrap()).0, 137);
}

#[test]
fn the_command_inherits_signal_masks_and_descriptors_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    let script = "ls /proc/self/fd; exec grep -E '^Sig(Blk|Ign)' /proc/self/status";
    for setup in ["true", "trap '' PIPE HUP"] {
        let run = |wrapper: &[&str]| {
            let mut shell = Command::new("bash");
            shell
                .current_dir(&folder)
                .args(["-c", &format!("{setup}; exec \"$@\""), "-"])
                .args(wrapper)
                .args(["bash", "-c", script]);
            parts(shell.output().unwrap()).1
        };
        assert_eq!(run(&[env!("CARGO_BIN_EXE_hiptape"), "record", "--"]), run(&[]));
    }
}

#[test]
fn a_daemon_starts_programs_undisturbed_once_the_recording_is_over_and_then_nothing_is_left() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"stat -L -c %a "$HIPTAPE_SESSION"; echo "$HIPTAPE_SESSION"; echo "${LD_PRELOAD##*:}"
        mkfifo go; setsid bash -c 'read <go; /bin/echo later; touch done' >log 2>&1 </dev/null &"#;
    let (status, stdout, _) = parts(record_script(folder.path(), script).output().unwrap());
    let [mode, shared_memory, library] = stdout.lines().collect::<Vec<_>>()[..] else { panic!("{stdout}") };
    assert_eq!((status, mode, Path::new(shared_memory).exists()), (0, "600", false));
    std::fs::write(folder.path().join("go"), "\n").unwrap();
    wait_until(|| folder.path().join("done").exists());
    assert_eq!(std::fs::read_to_string(folder.path().join("log")).unwrap(), "later\n");
    wait_until(|| !Path::new(library).exists());
}

#[test]
fn a_command_that_does_not_exist_gets_one_message_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (status, _, stderr) = parts(hiptape(folder.path()).args(["record", "--", "./absent"]).output().unwrap());
    assert_eq!(
        (status, stderr.as_str()),
        (127, "hiptape: cannot run ./absent: No such file or directory (os error 2)\n")
    );
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn replay_refuses_what_is_no_trace() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty"), "").unwrap();
    std::fs::write(folder.path().join("foreign"), "#!/bin/sh\necho this is a script\n").unwrap();
    for (file, cause) in [("absent", "No such file"), ("empty", "is empty"), ("foreign", "not a hiptape trace")] {
        let (status, stdout, stderr) = parts(hiptape(folder.path()).args(["replay", file]).output().unwrap());
        assert_eq!((status, stdout.as_str(), stderr.lines().count()), (2, "", 1));
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn a_trace_with_no_calls_is_not_a_match() {
    let folder = tempfile::tempdir().unwrap();
    record_script(folder.path(), "true").output().unwrap();
    let (status, stdout, _) = parts(hiptape(folder.path()).args(["replay", "t.hiptape"]).output().unwrap());
    assert_eq!((status, stdout.lines().next()), (3, Some("incomplete: 0 calls replayed, 0 bytes compared")));
}
