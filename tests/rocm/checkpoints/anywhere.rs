//! Each test program, and the generated ones, with a checkpoint at seeded moments. The rest must replay as the whole does.

use super::has_checkpoint;
use crate::doctor::Findings;
use crate::generated;
use crate::harness::{Env, Recording, Report};
use crate::programs::{NAMES, Program};
use hiptape_formats::trace::Trace;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::Path;

/// Between them they have every kind of memory and object.
const SAMPLE: [&str; 12] = [
    "api_arrays",
    "api_per_thread",
    "device_globals",
    "graph_update",
    "managed_variable",
    "modules",
    "peers",
    "pointers_in_memory",
    "pools",
    "textures",
    "threads",
    "virtual_memory",
];

/// Those of the first process that `call:N` counts.
pub fn countable_calls(path: &Path) -> usize {
    let (trace, mut count) = (Trace::open(path).unwrap(), 0);
    let visited = trace.for_each_call(|call| {
        let (function, is_first) =
            (&trace.model[call.function], trace.facts.threads[call.thread.index()].process.0 == 0);
        count += usize::from(is_first && call.depth == 0 && function.is_entry_point() && !function.traits.registers);
        Ok(())
    });
    visited.map(|()| count).unwrap()
}

struct Subject<'a, T> {
    name: &'a str,
    command: &'a [T],
    env: Env<'a>,
    replay: &'a [&'a str],
}

impl<T: AsRef<OsStr>> Subject<'_, T> {
    /// What went wrong at the moments with these seeds, and how many of them replayed as `match`.
    fn try_moments(&self, seeds: Range<u32>) -> (Vec<String>, usize) {
        let whole = Recording::of(self.command, self.env);
        let (calls, verdict) = (countable_calls(&whole.path), whole.replay(self.replay, self.env));
        let errors = |recording: &Recording| Findings::of(&recording.path, &[]).kinds("error").len();
        let (is_faultless, mut faults, mut matches) = (errors(&whole) == 0, Vec::new(), 0);
        for seed in seeds {
            let mut dice = DefaultHasher::new();
            (self.name, seed).hash(&mut dice);
            let start = format!("call:{}", 1 + dice.finish() as usize % calls);
            let part = Recording::with_options(&["--start", &start], self.command, self.env);
            let fault = if (part.ran.status, &part.ran.stdout) != (whole.ran.status, &whole.ran.stdout) {
                format!("it ended with {} and printed\n{}", part.ran.status, part.ran.stdout)
            } else if !has_checkpoint(&part.path) {
                // A program that polls makes fewer calls in some runs.
                let excuses = ["no checkpoint could be taken", "no process made"];
                if excuses.iter().any(|it| part.ran.stderr.contains(it)) || part.ran.status != 0 {
                    continue;
                }
                "it has no checkpoint".into()
            } else {
                let report = part.replay(self.replay, self.env);
                matches += usize::from(report.verdict() == "match");
                match is_like(&report, &verdict) {
                    true if is_faultless && errors(&part) > 0 => Findings::of(&part.path, &[]).text(),
                    true => continue,
                    false => report.text,
                }
            };
            faults.push(format!("{} with --start {start}: {fault}\n{}\n", self.name, part.ran.stderr));
        }
        (faults, matches)
    }
}

/// The rest may have nothing left to compare, or lack what kept the whole from matching.
fn is_like(part: &Report, whole: &Report) -> bool {
    let compares_nothing = ["nothing was compared", "no kernel was checked"].iter().any(|it| part.text.contains(it));
    part.verdict() == whole.verdict()
        || compares_nothing
        || part.verdict() == "incomplete" && part.text.contains("their checkpoints at different moments")
        || part.verdict() == "match" && whole.verdict() != "reproduced"
}

#[track_caller]
fn assert_programs_replay(names: &[&str], seeds: Range<u32>) {
    let try_one = |name: &&str| {
        let program = Program::named(name);
        let replay: Vec<_> = program.get("replay", "").split_whitespace().collect();
        Subject { name, command: &program.build(), env: &program.env(), replay: &replay }.try_moments(seeds.clone())
    };
    let (faults, matches): (Vec<_>, Vec<_>) = names.iter().map(try_one).unzip();
    assert!(faults.iter().all(Vec::is_empty), "{}", faults.concat().concat());
    assert!(2 * matches.iter().sum::<usize>() > names.len() * seeds.len(), "too few compared anything: {matches:?}");
}

#[track_caller]
fn assert_generated_replay(programs: Range<u32>, moments: u32) {
    let mut faults = Vec::new();
    for first in programs.step_by(5) {
        let (name, command) = (format!("generated {first}..{}", first + 5), generated::command(&(first..first + 5)));
        let (found, matches) =
            Subject { name: &name, command: &command, env: &[], replay: &[] }.try_moments(0..moments);
        faults.extend(found.into_iter().chain((matches == 0).then(|| format!("{name} never matched\n"))));
    }
    assert!(faults.is_empty(), "{}", faults.concat());
}

#[test]
#[ignore = "needs ROCm"]
fn some_programs_replay_from_a_seeded_moment() {
    assert_programs_replay(&SAMPLE, 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn full_every_program_replays_from_seeded_moments() {
    assert_programs_replay(NAMES, 1..5);
}

#[test]
#[ignore = "needs ROCm"]
fn some_generated_programs_replay_from_seeded_moments() {
    assert_generated_replay(0..10, 3);
}

#[test]
#[ignore = "needs ROCm"]
fn full_generated_programs_replay_from_seeded_moments() {
    assert_generated_replay(10..160, 4);
}

/// Checkpoints come as often as they may, and each must leave the program, and the trace that runs through it, alone.
#[test]
#[ignore = "needs ROCm"]
fn full_generated_programs_are_left_alone_by_keep() {
    for first in (0..1200).step_by(300) {
        let command = generated::command(&(first..first + 300));
        let (whole, kept) = (Recording::of(&command, &[]), Recording::with_options(&["--keep", "10ms"], &command, &[]));
        assert_eq!((kept.ran.status, &kept.ran.stdout), (0, &whole.ran.stdout), "{first}: {}", kept.ran.stderr);
        assert!(has_checkpoint(&kept.path), "{first}: {}", kept.ran.stderr);
        kept.replay(&[], &[]).is("match");
        Findings::of(&kept.path, &[]).are(&[], &[]);
    }
}
