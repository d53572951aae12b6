//! Seeded programs that are correct by construction. One process runs a range of seeds.

mod order;
mod waits;

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Env, Ran, Recording, hiptape};
use serde_json::Value;
use std::ops::Range;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SEEDS_IN_A_PROCESS: u32 = 100;

fn program(name: &str) -> String {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    let flags = if name == "module" { &["--genco"][..] } else { &["-Xarch_host", "-O0", "-lroctx64"] };
    let built = compile("hipcc", &format!("tests/programs/generated/{name}.hip"), &[&[&*target], flags].concat());
    built.to_str().unwrap().into()
}

pub fn command(seeds: &Range<u32>) -> Vec<String> {
    vec![program("generated"), seeds.start.to_string(), seeds.end.to_string(), program("module")]
}

/// The seed that a run had come to, and how it ended.
fn ending(ran: &Ran) -> String {
    format!("{} ended with {}\n{}", ran.stdout.lines().last().unwrap_or_default(), ran.status, ran.stderr)
}

/// The seed of the first call that a report names. Each seed is a roctx range.
fn seed_in(report: &Value, recording: &Recording) -> String {
    let text = report.to_string();
    let in_text = || text.split("call ").skip(1).find_map(|rest| rest.split([' ', ',', ':']).next()?.parse().ok());
    let Some(seq) = report["first_difference"]["seq"].as_u64().or(report["seq"].as_u64()).or_else(in_text) else {
        return "no one seed".into();
    };
    let calls = recording.read(&["dump", "--json"]);
    let earlier: Vec<_> = calls.lines().take(seq as usize).collect();
    let seed = earlier.iter().rev().find_map(|call| call.split_once("\"seed ")?.1.split('"').next());
    format!("seed {}", seed.unwrap_or_default())
}

/// What is wrong with these seeds, if anything.
fn fault_of(seeds: &Range<u32>, env: Env) -> Option<String> {
    let command = command(seeds);
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(env.iter().copied()));
    if plain.status != 0 {
        return Some(format!("unrecorded, {}", ending(&plain)));
    }
    assert_eq!(plain.stdout.lines().count(), seeds.len());
    let recording = Recording::of(&command, env);
    let recorded = &recording.ran;
    let fault = if recorded.status != 0 {
        format!("recorded, {}", ending(recorded))
    } else if let Some((plain, recorded)) = plain.stdout.lines().zip(recorded.stdout.lines()).find(|(a, b)| a != b) {
        format!("{plain} unrecorded, but {recorded} recorded")
    } else {
        let findings = Ran::of(hiptape().args(["doctor", "--json"]).arg(&recording.path)).stdout;
        let mut findings = findings.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let replayed = || Some(recording.replay(&[], env).json).filter(|report| report["verdict"] != "match");
        let report = findings.find(|finding| finding["severity"] != "note").or_else(replayed)?;
        format!("{}: {report}", seed_in(&report, &recording))
    };
    let kept = recording.folder.keep();
    Some(format!("{fault}\nThe trace is in {}", kept.display()))
}

/// Each seed behaves the same plain and recorded, replays as `match`, and gets no error or warning from the doctor.
#[track_caller]
fn assert_faultless(seeds: Range<u32>, env: Env) {
    let batches = seeds.clone().step_by(SEEDS_IN_A_PROCESS as usize);
    let batches = batches.map(|first| first..seeds.end.min(first + SEEDS_IN_A_PROCESS));
    let faults = batches.filter_map(|batch| Some(format!("In {batch:?} with {env:?}, {}\n", fault_of(&batch, env)?)));
    let faults: Vec<_> = faults.take(5).collect();
    assert!(faults.is_empty(), "{}", faults.concat());
}

/// `HIPTAPE_TEST_SEEDS=4200..4300` runs those instead.
#[test]
#[ignore = "needs ROCm"]
fn correct_programs_are_left_alone_and_match() {
    let chosen = std::env::var("HIPTAPE_TEST_SEEDS").unwrap_or("0..300".into());
    let (first, end) = chosen.split_once("..").expect("the seeds are FIRST..END");
    assert_faultless(first.parse().unwrap()..end.parse().unwrap(), &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn correct_programs_match_on_the_cpu_and_pass_the_checks() {
    let recording = Recording::of(&command(&(0..SEEDS_IN_A_PROCESS)), &[("WITHOUT_ARRAYS", "1")]);
    assert_eq!(recording.ran.status, 0, "{}", ending(&recording.ran));
    recording.replay(&["--cpu"], &[]).is("match");
    crate::cpu::assert_passes_check(&recording);
}

/// Three ranges run at once beside a thread that spins, so that any thread can be held up at any point.
#[test]
#[ignore = "needs ROCm"]
fn full_ten_thousand_correct_programs_on_a_loaded_machine() {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                std::hint::spin_loop()
            }
        });
        let ranges = [0..3400, 3400..6700, 6700..10_000].map(|seeds| scope.spawn(|| assert_faultless(seeds, &[])));
        let results = ranges.map(|range| range.join());
        is_done.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
}
