//! `trim --from`, and with it the living history: from any moment of any program, the rest must replay as it did.

use crate::build::compile;
use crate::harness::{Env, Ran, Recording, assert_contains, hiptape, replay};
use crate::libraries::Miopen;
use crate::mutate::{Mutation, mutate};
use crate::operations::stand_in::stand_in;
use crate::programs::{NAMES, Program};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

fn json_lines(verb: &str, trace: &Path) -> Vec<Value> {
    let ran = Ran::of(hiptape().args([verb, "--json"]).arg(trace));
    assert!(ran.status < 2, "{ran:#?}");
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The kinds of its errors and warnings.
fn blames(trace: &Path) -> BTreeSet<String> {
    let findings = json_lines("doctor", trace).into_iter().filter(|finding| finding["severity"] != "note");
    findings.map(|finding| finding["kind"].to_string()).collect()
}

fn trim(trace: &Path, seq: u64, options: &[&str], env: Env) -> (PathBuf, Ran) {
    let path = trace.with_extension(format!("from-{seq}.hiptape"));
    let mut command = hiptape();
    command.args(["trim", "--force", "--from", &seq.to_string()]).args(options).arg(trace).arg("-o").arg(&path);
    let ran = Ran::of(command.envs(env.iter().copied()));
    (path, ran)
}

/// A whole trace, and what its rest is held against.
pub struct Whole<'a> {
    path: &'a Path,
    env: Env<'a>,
    /// For the replays.
    options: &'a [&'a str],
    calls: Vec<Value>,
    blames: BTreeSet<String>,
}

impl<'a> Whole<'a> {
    pub fn of(recording: &'a Recording, options: &'a [&'a str], env: Env<'a>) -> Self {
        Self { path: &recording.path, env, options, calls: recording.calls(), blames: blames(&recording.path) }
    }

    /// Spread over the calls that come after the compiler's start-up code and before its end.
    fn moments(&self, count: u64, seed: u64) -> BTreeSet<u64> {
        let is_own = |call: &&Value| !call["name"].as_str().unwrap().to_lowercase().contains("register");
        let own: Vec<_> = self.calls.iter().filter(is_own).map(|call| call["seq"].as_u64().unwrap()).collect();
        let (len, random) =
            (own.len() as u64, |index: u64| (index + (seed << 16)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32);
        (0..count).map(|index| own[((index * len + random(index) % len) / count) as usize]).collect()
    }

    /// Whether the rest from there proved anything.
    fn check_from(&self, seq: u64) -> Result<bool, String> {
        let (path, ran) = trim(self.path, seq, &[], self.env);
        if ran.status != 0 {
            return Err(ran.stderr);
        }
        let named =
            |call: &Value| (call["name"].clone(), call["args"].clone(), call["where"].clone(), call["ranges"].clone());
        let rest = json_lines("dump", &path).into_iter().filter(|call| call["checkpoint"] != true);
        // A variable or a node can inherit its name from one that lay at its address, in a module or a graph that is gone.
        let may_inherit =
            |call: &Value| ["\"variable", "\"node"].iter().any(|it| call["args"].to_string().contains(it));
        for call in rest.filter(|call| call["result"] == "hipSuccess" && !may_inherit(call)) {
            let at = self.calls.partition_point(|whole| whole["start_ns"].as_u64() < call["start_ns"].as_u64());
            if named(&call) != named(&self.calls[at]) {
                return Err(format!("{call} was {}", self.calls[at]));
            }
        }
        if let Some(kind) = blames(&path).difference(&self.blames).next() {
            return Err(format!("the doctor finds {kind}"));
        }
        let report = replay(&path, self.options, self.env);
        let proves_nothing = |cause: &Value| {
            ["nothing was compared", "no kernel was checked"].iter().any(|it| cause.as_str().unwrap().starts_with(it))
        };
        match report.verdict() {
            "match" => Ok(true),
            "incomplete" if report.json["causes"].as_array().unwrap().iter().all(proves_nothing) => Ok(false),
            _ => Err(report.text),
        }
    }

    /// What is wrong at these many moments, and how many of them gave `match`.
    pub fn faults(&self, count: u64) -> (Vec<String>, usize) {
        let seed = std::env::var("HIPTAPE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
        let results: Vec<_> = self.moments(count, seed).into_iter().map(|seq| (seq, self.check_from(seq))).collect();
        let faults = results.iter().filter_map(|(seq, it)| Some(format!("from {seq}: {}", it.as_ref().err()?)));
        (faults.collect(), results.iter().filter(|(_, result)| *result == Ok(true)).count())
    }

    #[track_caller]
    pub fn assert_rests_match(&self, count: u64) {
        let (faults, matches) = self.faults(count);
        assert!(faults.is_empty() && matches > 0, "{matches} matched\n{}", faults.join("\n"));
    }
}

fn check_programs(names: &[&str], moments: u64) {
    let (mut faults, mut matches) = (Vec::new(), 0);
    for (name, program) in names.iter().map(|name| (name, Program::named(name))) {
        if program.get("verdict", "match") == "match" {
            let (recording, env) = (program.record(&[]), program.env());
            let (own, count) = Whole::of(&recording, &[], &env).faults(moments);
            if !own.is_empty() {
                let kept = recording.folder.keep();
                own.iter().for_each(|fault| eprintln!("{name}, {fault}"));
                faults.extend(own.iter().map(|fault| format!("{name} in {}, {fault}", kept.display())));
            }
            matches += count;
        }
    }
    assert!(faults.is_empty() && matches >= names.len() / 2, "{matches} matched\n{}", faults.join("\n"));
}

#[test]
#[ignore = "needs ROCm"]
fn the_rest_of_programs_with_each_kind_of_object_matches() {
    check_programs(&["device_globals", "graph_update", "pools", "textures", "virtual_memory"], 2);
}

#[test]
#[ignore = "needs ROCm"]
fn the_rest_after_a_reset_or_from_a_wait_that_was_killed_blames_nothing() {
    for (name, function) in [("churn", "hipLaunchKernel"), ("killed_in_a_wait", "hipDeviceSynchronize")] {
        let recording = Program::named(name).record(&[]);
        let whole = Whole::of(&recording, &[], &[]);
        let last = whole.calls.iter().rfind(|call| call["name"] == function).unwrap();
        whole.check_from(last["seq"].as_u64().unwrap()).unwrap();
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_read_back_that_outlives_its_stream_stays_with_its_copy() {
    let recording = Recording::of(&[compile("hipcc", "tests/programs/replay/destroyed_stream.hip", &[])], &[]);
    let whole = Whole::of(&recording, &[], &[]);
    let last = whole.calls.iter().rfind(|call| call["name"] == "hipLaunchKernel").unwrap();
    assert_eq!(whole.check_from(last["seq"].as_u64().unwrap()), Ok(true));
}

/// `HIPTAPE_TEST_PROGRAMS='a b'` chooses some, and `HIPTAPE_TEST_SEED` other moments.
#[test]
#[ignore = "needs ROCm"]
fn full_the_rest_of_every_program_matches() {
    let chosen = std::env::var("HIPTAPE_TEST_PROGRAMS");
    check_programs(&chosen.as_ref().map_or(NAMES.into(), |names| Vec::from_iter(names.split(' '))), 3);
}

#[test]
#[ignore = "needs ROCm"]
fn full_the_rest_of_generated_programs_matches() {
    let recording = Recording::of(&crate::generated::command(&(0..12)), &[]);
    Whole::of(&recording, &[], &[]).assert_rests_match(40);
}

#[test]
#[ignore = "needs ROCm"]
fn full_the_rest_of_libraries_calls_matches_at_both_levels() {
    let miopen = Miopen::new();
    let (usual, installed) = (miopen.env(&[]), [("LD_LIBRARY_PATH", stand_in().library_path.as_str())]);
    let with_hipdnn = miopen.env(&installed);
    let recordings = [
        (miopen.record_cases("convolution", &["direct", "solutions"]), &usual),
        (miopen.record_cases("lifetimes", &["fusion", "dropout"]), &usual),
        (Recording::of(&stand_in().command(&["descriptors", "plan"]), &usual), &with_hipdnn),
        (crate::blas::record(&["pointer-modes", "hipblas", "lt", "graph"]), &usual),
    ];
    for (recording, env) in &recordings {
        for level in ["hip", "library"] {
            Whole::of(recording, &["--level", level], env).assert_rests_match(4);
        }
    }
}

#[test]
#[ignore = "needs ROCm"]
fn the_rest_runs_on_the_cpu_and_as_a_program_and_a_changed_checkpoint_shows() {
    let recording = Program::named("graph_update").record(&[]);
    let seq = recording.calls().iter().rfind(|call| call["name"] == "hipGraphLaunch").unwrap()["seq"].as_u64().unwrap();
    let (path, ran) = trim(&recording.path, seq, &["--cpu"], &[]);
    ran.succeeded();
    replay(&path, &[], &[]).is("match").says("begins at a checkpoint");
    replay(&path, &["--cpu"], &[]).is("match");
    assert_eq!(crate::cpu::check(&path, &[]).0.kinds("error"), [""; 0]);
    super::export::gives(&super::export::exported(&path, &[]), 0, "same");

    let changed = path.with_extension("changed");
    assert!(mutate(&path, &changed, Mutation::ChangeFirstUpload));
    replay(&changed, &[], &[]).is("diverged");

    let last = recording.calls().len() as u64 - 1;
    replay(&trim(&recording.path, last, &[], &[]).0, &[], &[]).is("incomplete").says("nothing was compared");
    assert_contains(&trim(&recording.path, last + 1, &[], &[]).1.stderr, "there is no call");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_is_reproduced_from_the_wait_that_reported_it() {
    let recording = Program::named("gpu_fault").record(&[]);
    let wait = recording.calls().iter().rfind(|call| call["name"] == "hipDeviceSynchronize").unwrap()["seq"].as_u64();
    let (path, ran) = trim(&recording.path, wait.unwrap(), &[], &[]);
    assert_contains(&ran.succeeded().stderr, "work that fails or does not end is queued");
    replay(&path, &[], &[]).is("reproduced");
    // The memory that it touches was freed before the checkpoint.
    assert_eq!(blames(&path), blames(&recording.path));
}
