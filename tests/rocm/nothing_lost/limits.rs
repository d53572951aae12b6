//! When the recording cannot go on, the program does, and the trace says where it stops.

use crate::build::compile;
use crate::harness::{Ran, Recording, assert_contains, hiptape, replay};
use crate::invisible::{c_program, wait_until};
use hiptape_formats::trace::Trace;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

fn steps() -> PathBuf {
    c_program("steps.c", &["-lamdhip64"])
}

fn words(text: &str) -> Vec<PathBuf> {
    [steps()].into_iter().chain(text.split(' ').map(PathBuf::from)).collect()
}

/// The program finished, and both the user and the trace were told why the recording did not.
fn check_stopped(ran: &Ran, path: &Path, cause: &str) {
    assert_eq!((ran.status, ran.stdout.as_str()), (0, "done\n"), "{}", ran.stderr);
    let trace = Trace::open(path).unwrap();
    let reason = format!("the trace stops after {} calls, because {cause}", trace.call_count());
    assert_contains(&ran.stderr, &reason);
    assert_contains(&trace.facts.gaps.concat(), &reason);
    assert_eq!(trace.size(), path.metadata().unwrap().len());
    let report = replay(path, &[], &[]).is("incomplete").says(&reason);
    assert!(report.json["checked_bytes"].as_u64().unwrap() > 0, "{}", report.text);
}

/// Runs a script with a tmpfs over `mounted`. It has hiptape in `$0` and the program in `$1`.
pub fn on_a_small_disk(folder: &Path, mounted: &Path, size: &str, script: &str) -> Ran {
    let mount = compile("gcc", "tests/programs/recorder/small_disk.c", &[]);
    let mut command = Command::new("unshare");
    command.arg("-rm").args([&mount, mounted]).args([&format!("size={size}"), "sh", "-ec", script]).current_dir(folder);
    Ran::of(command.arg(hiptape().get_program()).arg(steps()))
}

#[test]
#[ignore = "needs ROCm"]
fn a_trace_fills_its_maximum_size_and_no_more() {
    for (size, bytes, work) in [("2 mib", 2 << 20, "uploads 40"), ("0.1M", 100_000, "calls 150000")] {
        let recording = Recording::with_options(&["--max-size", size], &words(work), &[]);
        let written = recording.path.metadata().unwrap().len();
        assert!((bytes * 3 / 4..=bytes).contains(&written), "{written} bytes");
        assert_contains(&recording.ran.stderr, "--max-size");
        if bytes > 1 << 20 {
            check_stopped(&recording.ran, &recording.path, "it may not grow past 2097152 bytes");
        }
    }
    let roomy = Recording::with_options(&["--max-size=2MB"], &words("uploads 4"), &[]);
    roomy.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_failure_after_the_trace_stops_is_not_called_faultless() {
    let recording = Recording::with_options(&["--max-size", "1MB"], &words("uploads 40 run false"), &[]);
    assert_eq!(recording.ran.status, 1);
    assert_contains(&recording.ran.stderr, "ends before the program did");
    assert!(!recording.ran.stderr.contains("no mistake"), "{}", recording.ran.stderr);
}

#[test]
#[ignore = "needs ROCm"]
fn half_of_the_disk_is_left_for_the_job_unless_told_otherwise() {
    for (option, checkpoint, kept) in [("", "4M", "4.0 MiB"), ("--reserve 6MiB", "6M", "6.0 MiB")] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("disk")).unwrap();
        let script = format!(
            r#""$0" record -o disk/trace {option} -- "$1" uploads 48; head -c {checkpoint} /dev/zero >disk/checkpoint
            cp disk/trace ."#
        );
        let ran = on_a_small_disk(folder.path(), "disk".as_ref(), "8m", &script);
        check_stopped(&ran, &folder.path().join("trace"), &format!("{kept} of its disk are kept free"));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_write_error_leaves_whole_frames_and_its_cause() {
    let mut command = words("run");
    // The shell's parent is the program, and that one's is hiptape.
    command.extend(["prlimit --fsize=3000000 --pid $(cut -d' ' -f4 /proc/$PPID/stat)".into()]);
    command.extend(["uploads", "1", "calls", "70000", "uploads", "40"].map(PathBuf::from));
    let recording = Recording::of(&command, &[]);
    check_stopped(&recording.ran, &recording.path, "it could not be written: File too large");
}

#[test]
#[ignore = "needs ROCm"]
fn a_limit_on_file_sizes_and_a_containers_shared_memory_are_enough() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"prlimit --fsize=$((1 << 40)) "$0" record -o first -- "$1" run "ls -A /dev/shm" uploads 300; rm first
        prlimit --fsize=100000000 "$0" record -o trace -- true"#;
    let ran = on_a_small_disk(folder.path(), "/dev/shm".as_ref(), "64m", script).succeeded();
    assert_eq!(ran.stdout, "done\n");
    assert!(ran.stderr.starts_with("hiptape: wrote 603 calls"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs ROCm"]
fn the_program_outlives_a_killed_collector_and_the_trace_opens() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    let mut command = hiptape();
    command
        .args(["record", "-o"])
        .arg(&path)
        .arg("--")
        .args(words("uploads 1 calls 1000 pause here calls 200000 run /bin/true"));
    let mut job = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "here");
    // Nothing more happens, so only the passing of time writes these.
    wait_until(|| Trace::open(&path).is_ok_and(|trace| trace.call_count() == 1003));
    job.kill().unwrap();
    job.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["done"]);
    assert_eq!(String::from_utf8_lossy(&job.wait_with_output().unwrap().stderr), "");
    replay(&path, &[], &[]).is("incomplete").says("its first 1003 calls are intact");
}

/// It goes by the clock, so it needs a machine that is not overloaded.
#[test]
#[ignore = "needs ROCm"]
fn full_a_killed_collector_loses_at_most_the_last_second() {
    for (delay_ms, work) in [(1200, "calls 1"), (1450, "calls 20000"), (1700, "uploads 4"), (1950, "calls 1")] {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut command) = (folder.path().join("trace"), hiptape());
        let round = work.split(' ').chain(["run", "sleep 0.02"]);
        command
            .args(["record", "-o"])
            .arg(&path)
            .arg("--")
            .arg(steps())
            .args(std::iter::repeat_n(round, 200).flatten());
        let mut job = command.stdout(Stdio::piped()).spawn().unwrap();
        wait_until(|| Trace::open(&path).is_ok_and(|trace| trace.call_count() > 0));
        std::thread::sleep(Duration::from_millis(delay_ms));
        let killed = SystemTime::now();
        job.kill().unwrap();
        assert_eq!(job.wait_with_output().unwrap().stdout, b"done\n");
        let trace = Trace::open(&path).unwrap();
        let last_call =
            SystemTime::UNIX_EPOCH + Duration::from_nanos(trace.header.started_unix_ns + trace.duration_ns());
        let lost = killed.duration_since(last_call).unwrap_or_default();
        assert!(trace.facts.end.is_none() && lost < Duration::from_secs(1), "{work}: {lost:?}");
    }
}
