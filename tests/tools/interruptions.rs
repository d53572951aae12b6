//! A command that is interrupted while it writes leaves everything as it was.

use hiptape_formats::trace::Outcome;
use hiptape_test_support::script::{DEVICE, Script};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Nobody writes to the pipe `hip.so`, so a replay waits there for ever.
const SAVE: &str = "replay ../run --hip-library ../hip.so --until 1 --save dev1=kept --force";
const WRITERS: [&str; 7] = [
    "trim ../run --until 99999 -o new",
    "strip ../run --host -o kept --force",
    "export ../run --format csv -o kept --force",
    "export ../run --format hip -o new",
    "export ../run --format hip -o . --force",
    "trim ../run --only 0 --hip-library ../hip.so -o new",
    SAVE,
];

/// A long trace, a folder `out` that holds `kept`, and a folder `tmp`.
fn scene() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut script = Script::new(&folder.path().join("run"), &["app"], 0);
    let kernel = script.kernel("_Z5scalePffi");
    script.launch(kernel, 0, 0);
    script.malloc(DEVICE, 64);
    (0..100_000).for_each(|_| _ = script.call("hipSetDevice", &[0], 100));
    script.end(Outcome::Exited(0));
    ["out", "tmp"].into_iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
    fs::write(folder.path().join("out/kept"), "mine").unwrap();
    assert!(Command::new("mkfifo").arg(folder.path().join("hip.so")).status().unwrap().success());
    folder
}

fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Returns once it has begun to write.
fn start(folder: &Path, before: &[&str], words: &str) -> Child {
    let out = folder.join("out").canonicalize().unwrap();
    let mut command = Command::new("env");
    command.arg("--default-signal").args(before).arg(env!("CARGO_BIN_EXE_hiptape")).args(words.split(' '));
    command.current_dir(&out).env("TMPDIR", folder.join("tmp")).stdout(Stdio::piped()).process_group(0);
    let mut child = command.spawn().unwrap();
    until(words, || {
        assert_eq!(child.try_wait().unwrap(), None, "{words}");
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap_or_default();
        let open = entries(format!("/proc/{}/fd", child.id()));
        // The sweeper of its temporary files has left the group only once it bears its name.
        let command_of = |pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let is_swept = children.split_whitespace().any(|pid| command_of(pid).contains("hiptape-sweeper"));
        match words {
            // The other child is the worker.
            _ if words.contains("hip.so") => is_swept && children.split_whitespace().count() == 2,
            _ if words.contains("--format hip") => is_swept,

            _ => open.iter().flat_map(fs::read_link).any(|file| file.starts_with(&out)),
        }
    });
    child
}

/// To its whole group, as a terminal does.
fn send(child: &Child, signal: i32) {
    // SAFETY: it takes numbers.
    assert_eq!(unsafe { libc::kill(-(child.id() as i32), signal) }, 0);
}

#[test]
fn a_signal_leaves_no_partial_file_and_harms_no_old_one() {
    let folder = scene();
    let (out, tmp) = (folder.path().join("out"), folder.path().join("tmp"));
    let left = || [entries(&out), entries(&tmp)].concat();
    for (words, signal) in WRITERS.into_iter().flat_map(|it| [SIGINT, SIGTERM, SIGHUP, SIGKILL].map(|by| (it, by))) {
        let mut child = start(folder.path(), &[], words);
        send(&child, signal);
        assert_eq!(child.wait().unwrap().signal(), Some(signal), "{words}");
        assert_eq!(std::io::read_to_string(child.stdout.unwrap()).unwrap(), "", "{words}");
        if signal == SIGKILL {
            until(&format!("{words} is swept up"), || left().len() == 1);
        }
        assert_eq!(left(), [out.join("kept")], "{words}, signal {signal}");
        assert_eq!(fs::read(out.join("kept")).unwrap(), b"mine");
    }
}

#[test]
fn a_signal_that_was_ignored_stays_so() {
    let folder = scene();
    let mut child = start(folder.path(), &["--ignore-signal=HUP"], SAVE);
    send(&child, SIGHUP);
    std::thread::sleep(Duration::from_millis(100));
    send(&child, SIGTERM);
    assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM));
}
