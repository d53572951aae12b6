//! However the program ends, every call that had returned is there, and the others show as unfinished.

use crate::build::compile;
use crate::harness::{Recording, hiptape};
use hiptape_formats::bytes::word;
use hiptape_formats::trace::{Outcome, Trace};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

const ENDINGS: [(&str, Outcome); 4] = [
    ("kill", Outcome::Killed(libc::SIGKILL)),
    ("segfault", Outcome::Killed(libc::SIGSEGV)),
    ("abort", Outcome::Killed(libc::SIGABRT)),
    ("_exit", Outcome::Exited(3)),
];
const ROUND: [&str; 5] =
    ["hipGetDevice", "hipLaunchKernel", "hipMemsetAsync", "hipMemcpyWithStream", "hipStreamSynchronize"];

fn crowd() -> PathBuf {
    compile("hipcc", "tests/programs/recorder/crowd.hip", &[])
}

/// Compares the trace with what the program's threads counted themselves.
fn check(trace: &Path, tallies: &Path, outcome: Outcome) {
    let trace = Trace::open(trace).unwrap();
    assert_eq!((trace.facts.end.map(|end| end.outcome), &trace.facts.gaps[..]), (Some(outcome), &[][..]));
    let mut calls = Vec::new();
    let visited = trace.for_each_call(|call| {
        let (tid, name) = (trace.facts.threads[call.thread.index()].tid, trace.model[call.function].name.as_str());
        calls.extend((call.depth == 0).then_some((u64::from(tid), name, call.exit.is_some())));
        Ok(())
    });
    visited.unwrap();
    let tallies = std::fs::read(tallies).unwrap();
    assert_eq!(tallies.len(), 4 * 16);
    for (index, tally) in tallies.chunks(16).enumerate() {
        let (tid, returned) = (word(tally), word(&tally[8..]) as usize);
        let own: Vec<_> = calls.iter().filter(|call| call.0 == tid).collect();
        // One more may have been in flight, or have returned and not yet been counted.
        assert!((returned..=returned + 1).contains(&own.len()), "{} calls of {returned}", own.len());
        assert!(own.iter().map(|call| call.1).eq(ROUND.into_iter().cycle().take(own.len())));
        assert!(own[..returned].iter().all(|(_, _, has_ended)| *has_ended));
        assert!(index > 0 || own[5..] == [&(tid, "hipGetDevice", false)]);
    }
}

fn end_at_random_moments(runs: std::ops::Range<u32>) {
    let program = crowd();
    for (run, (ending, outcome)) in runs.flat_map(|run| ENDINGS.map(|ending| (run, ending))) {
        let mut moment = DefaultHasher::new();
        (run, ending).hash(&mut moment);
        let (tallies, delay) = (tempfile::NamedTempFile::new().unwrap(), (moment.finish() % 30_000).to_string());
        let recording = Recording::of(&[&*program, tallies.path(), ending.as_ref(), delay.as_ref()], &[]);
        check(&recording.path, tallies.path(), outcome);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_sudden_end_loses_no_call() {
    end_at_random_moments(0..2);
}

#[test]
#[ignore = "needs ROCm"]
fn full_two_hundred_of_each_sudden_end_lose_no_call() {
    end_at_random_moments(0..200);
}

#[test]
#[ignore = "needs ROCm"]
fn a_signal_to_the_whole_group_leaves_a_finished_trace() {
    for signal in [libc::SIGTERM, libc::SIGXCPU, libc::SIGABRT, libc::SIGRTMIN() + 1] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = hiptape();
        command.args(["record", "-o", "trace", "--"]).arg(crowd()).args(["tallies", "wait", "0"]).current_dir(&folder);
        let mut job = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        assert_eq!(BufReader::new(job.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        // SAFETY: the child is ours, and leads its own group.
        unsafe { libc::kill(-(job.id() as i32), signal) };
        assert_eq!(job.wait().unwrap().code(), Some(128 + signal));
        check(&folder.path().join("trace"), &folder.path().join("tallies"), Outcome::Killed(signal));
    }
}
