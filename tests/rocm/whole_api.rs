//! How much of HIP replays: by `hiptape api`'s claim, and as the test programs show it.

use crate::harness::{Ran, hiptape, replay};
use crate::model::exported_functions;
use crate::mutate::{Mutation, mutate};
use crate::programs::{NAMES, Program};
use hiptape_formats::api::{Library, Model};
use serde_json::Value;
use std::collections::BTreeSet;

fn hip_functions() -> Vec<Value> {
    let listed = Ran::of(hiptape().args(["api", "--json"])).succeeded().stdout;
    let functions = listed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    functions.filter(|function| function["library"] == "HIP").collect()
}

fn name(object: &Value) -> String {
    object["name"].as_str().unwrap().into()
}

fn share(what: &str, part: usize, whole: usize) -> f64 {
    let percent = 100.0 * part as f64 / whole as f64;
    println!("{part} of {whole} functions ({percent:.1}%) {what}");
    percent
}

#[test]
fn nearly_all_of_hip_replays_and_the_rest_says_why_not() {
    let functions = hip_functions();
    let others: Vec<_> = functions.iter().filter(|function| function["replay"] != "yes").collect();
    for function in &others {
        let is_explained = |reason: &str| !reason.is_empty() && !reason.contains("not described");
        assert!(function["reason"].as_str().is_some_and(is_explained), "{function}");
    }
    assert!(share("replay", functions.len() - others.len(), functions.len()) >= 95.0);
}

/// Of those that the installed HIP has, a function counts if a program itself called it, in a trace that replays as `match`.
#[test]
#[ignore = "needs ROCm"]
fn the_programs_record_and_replay_most_of_hip() {
    let (mut called, mut succeeded) = (BTreeSet::new(), BTreeSet::new());
    // Its HIP calls are MIOpen's, and it takes long.
    for program in NAMES.iter().filter(|name| **name != "miopen").map(|name| Program::named(name)) {
        for call in program.matched_calls().iter().filter(|call| call["depth"] == 0) {
            called.insert(name(call));
            let failed = call["result"].as_str().is_some_and(|result| result.starts_with("hipError"));
            succeeded.extend((!failed).then(|| name(call)));
        }
    }
    let exported = exported_functions("libamdhip64.so");
    let installed = Model::builtin()
        .functions
        .iter()
        .filter(|it| exported.contains(&it.symbol) && it.is_in(|name| exported.contains(name)));
    let all: BTreeSet<_> = installed.filter(|it| it.library == Library::Hip).map(|it| it.name.clone()).collect();
    println!("never called: {:?}", all.difference(&called).collect::<Vec<_>>());
    println!("only seen to fail: {:?}", called.difference(&succeeded).collect::<Vec<_>>());
    share("are recorded and replayed", all.intersection(&called).count(), all.len());
    assert!(share("also succeed", all.intersection(&succeeded).count(), all.len()) > 85.0);
}

#[test]
#[ignore = "needs ROCm"]
fn a_batch_that_fails_at_another_index_diverges() {
    let recording = Program::named("api_copies").record(&[]);
    let mutated = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &mutated, Mutation::ChangeOutputOfFailure));
    replay(&mutated, &[], &[]).is("diverged").says("failIdx");
}
