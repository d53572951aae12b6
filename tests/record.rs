//! What `record` and `replay` do without ROCm: the command's input, output, signals and status are its own.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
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
fn a_signal_reaches_the_command_once_whoever_it_was_sent_to() {
    for to_group in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let script = "trap 'echo got it' TERM; trap exit USR2; echo ready; while :; do read -t 0.05; done";
        let mut child = record_script(folder.path(), script).process_group(0).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let pid = child.id() as i32;
        assert_eq!(lines.next().unwrap(), "ready");
        // SAFETY: the child is ours, and leads its own group.
        unsafe { libc::kill(if to_group { -pid } else { pid }, libc::SIGTERM) };
        assert_eq!(lines.next().unwrap(), "got it");
        // SAFETY: as above. It is handled after the first, so a second SIGTERM would show before it.
        unsafe { libc::kill(pid, libc::SIGUSR2) };
        assert_eq!(lines.next(), None);
        child.wait().unwrap();
        assert!(!parts(hiptape(folder.path()).args(["info", "t.hiptape"]).output().unwrap()).2.contains("cut off"));
    }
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
fn a_file_is_replaced_only_when_forced_and_only_once_the_command_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.hiptape");
    std::fs::write(&path, "precious").unwrap();
    let record = |words: &[&str]| {
        parts(hiptape(folder.path()).args(["record", "-o", "t.hiptape"]).args(words).output().unwrap())
    };
    assert!(matches!(record(&["--", "true"]), (2, _, stderr) if stderr.contains("--force")));
    assert_eq!(record(&["--force", "--", "./absent"]).0, 127);
    assert_eq!(std::fs::read(&path).unwrap(), b"precious");
    assert_eq!(record(&["--force", "--", "true"]).0, 0);
    assert_ne!(std::fs::read(&path).unwrap(), b"precious");
}

#[test]
fn a_trace_that_cannot_be_written_does_not_disturb_the_command() {
    let folder = tempfile::tempdir().unwrap();
    let (status, stdout, stderr) =
        parts(hiptape(folder.path()).args(["record", "-o", "/dev/full", "--", "echo", "done"]).output().unwrap());
    assert_eq!((status, stdout.as_str()), (0, "done\n"));
    assert!(stderr.contains("No space left"), "{stderr}");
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
