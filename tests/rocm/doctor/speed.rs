//! Notes on speed, on real programs. Each habit here takes most of its run, however busy the machine is.

use super::{Findings, NOTES_ON_SPEED, buggy_program};
use crate::frameworks::VARIABLES;
use crate::harness::{Recording, assert_contains, checkout};

/// Checks that a note names the line that ends in a comment with its kind.
#[track_caller]
fn assert_names_line(findings: &Findings, kind: &str, file: &str) {
    let source = std::fs::read_to_string(checkout().join(file)).unwrap();
    let line = 1 + source.lines().position(|line| line.ends_with(&format!(" {kind}"))).unwrap();
    let note = findings.says(kind, &["of the steady run"]);
    let is_there = |call: &serde_json::Value| call["where"].as_str().unwrap().ends_with(&format!("{file}:{line}"));
    assert!(note["severity"] == "note" && note["calls"].as_array().unwrap().iter().any(is_there), "{note:#}");
}

#[test]
#[ignore = "needs ROCm"]
fn each_habit_gets_its_note_and_its_cure_does_not() {
    let program = buggy_program("slow", &[]);
    for kind in NOTES_ON_SPEED {
        let examine = |args: &[&str]| {
            Findings::of(&Recording::of(&[&[program.to_str().unwrap()], args].concat(), &[]).path, &[]).are(&[], &[])
        };
        assert_names_line(&examine(&[kind]), kind, "tests/programs/bugs/slow.hip");
        let cured = examine(&[kind, "cured"]);
        assert!(!cured.kinds("note").contains(&kind), "{}", cured.text());
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_slow_script_has_steps_and_two_notes_and_no_word_of_its_libraries() {
    let file = "tests/programs/frameworks/slow_cupy.py";
    let recording = Recording::of(&["python3", "-B", checkout().join(file).to_str().unwrap(), "24"], &VARIABLES);
    let findings = Findings::of(&recording.path, &[]).are(&[], &[]);
    ["frequent-sync", "small-copies"].iter().for_each(|kind| assert_names_line(&findings, kind, file));
    assert!(!findings.kinds("note").contains(&"leak"), "{}", findings.text());
    Findings::of(&recording.path, &["--all"]).says("leak", &["Libraries keep these"]);
    let overview = recording.read(&["view"]);
    ["24 steps", "errors       none"].iter().for_each(|part| assert_contains(&overview, part));
}
