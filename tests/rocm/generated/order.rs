//! Holds the rules of order against HIP itself: with each queue delayed in turn, work that nothing orders overtakes.

use super::{assert_faultless, command, program};
use crate::harness::{Ran, Recording};
use hiptape_analysis::doctor::Doctor;
use hiptape_analysis::follow::each_call;
use hiptape_analysis::source::Source;
use std::process::Command;

/// HIP makes this many for streams of normal priority, unless it is told otherwise.
const QUEUES: u32 = 4;

/// For each seed, whether the doctor finds a race in it.
fn races_by_seed(recording: &Recording) -> Vec<bool> {
    let source = Source::open(&recording.path).unwrap();
    let (mut doctor, mut counts) = (Doctor::default(), vec![0]);
    each_call(&source, |seen| {
        doctor.add(seen);
        if seen.function.name == "roctxRangePop" {
            let races = doctor.findings(&source).into_iter().filter(|finding| finding.kind.name() == "stream-race");
            counts.push(races.map(|race| race.count).sum());
        }
        Ok(())
    })
    .unwrap();
    counts.windows(2).map(|pair| pair[1] > pair[0]).collect()
}

/// The recorder takes each read-back where the rules say that it has arrived. If it has not, the replay differs.
#[test]
#[ignore = "needs ROCm"]
fn correct_programs_match_with_each_queue_delayed() {
    for queue in 0..QUEUES {
        let first = 20_000 + 20 * queue;
        assert_faultless(first..first + 20, &[("SOFTGPU_DELAY_QUEUE", &queue.to_string()), ("SOFTGPU_DELAY_MS", "1")]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn the_doctor_finds_each_race_that_is_planted() {
    let recording = Recording::of(&[command(&(0..100)), vec!["race".into()]].concat(), &[]);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    let races = races_by_seed(&recording);
    let missed: Vec<_> = (0..100).filter(|&seed| !races[seed]).collect();
    assert!(missed.is_empty(), "no race is found in the seeds {missed:?}");
}

#[test]
#[ignore = "needs ROCm"]
fn full_forced_orders_leave_correct_programs_alone() {
    let recording = Recording::of(&command(&(0..40)), &[("WITHOUT_ARRAYS", "1")]);
    for options in [&["--reorder"][..], &["--reorder", "--cpu"]] {
        recording.replay(options, &[]).is("match").says("no race was found");
    }
}

/// A race is out of reach where it is planted among work that cannot be reordered, and the report then says so.
#[test]
#[ignore = "needs ROCm"]
fn full_forced_orders_find_the_races_that_are_planted() {
    const SEEDS: u32 = 12;
    let is_found = |&seed: &u32| {
        let command = [command(&(seed..seed + 1)), vec!["race".into(), "read".into()]].concat();
        let report = Recording::of(&command, &[("WITHOUT_ARRAYS", "1")]).replay(&["--reorder", "--cpu"], &[]);
        let is_found = report.json["rival"].is_object();
        report.says(if is_found { "nothing orders hipMemsetAsync" } else { "was not reordered" });
        is_found
    };
    let found = (0..SEEDS).filter(is_found).count() as u32;
    println!("{found} of {SEEDS} races were found");
    assert!(found > SEEDS / 2);
}

/// Each seed puts random calls between a write and a read, and does not know whether they order the two.
fn probe(seeds: usize) {
    // Streams that share a queue are in order by chance.
    const OWN_QUEUES: (&str, &str) = ("GPU_MAX_HW_QUEUES", "8");
    let command = [program("probes"), "0".into(), seeds.to_string()];
    let races = races_by_seed(&Recording::of(&command, &[OWN_QUEUES]));
    let mut is_stale = vec![false; seeds];
    for queue in 0..7 {
        let delay = [OWN_QUEUES, ("SOFTGPU_DELAY_QUEUE", &queue.to_string()), ("SOFTGPU_DELAY_MS", "4")];
        let ran = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(delay)).succeeded();
        for (seed, line) in ran.stdout.lines().enumerate().filter(|(_, line)| line.ends_with("stale")) {
            assert!(races[seed], "the rules order these, and with queue {queue} delayed HIP does not: {line}");
            is_stale[seed] = true;
        }
    }
    let [races, stale] = [races, is_stale].map(|seeds| seeds.into_iter().filter(|&is_so| is_so).count());
    println!("of {seeds} seeds the rules leave {races} unordered, and {stale} came out so");
    assert!(races < seeds * 3 / 4 && stale > races / 2, "{stale} of {races} races showed, in {seeds} seeds");
}

#[test]
#[ignore = "needs ROCm"]
fn what_the_rules_call_ordered_comes_out_ordered() {
    probe(300);
}

#[test]
#[ignore = "needs ROCm"]
fn full_what_the_rules_call_ordered_comes_out_ordered() {
    probe(5000);
}
