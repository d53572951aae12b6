//! roctx's ranges and markers, from the real library.

use crate::build::compile;
use crate::harness::{Ran, Recording};
use std::process::Command;

#[test]
#[ignore = "needs ROCm"]
fn ranges_are_recorded_and_a_replay_needs_none_of_them() {
    let program =
        compile("gcc", "tests/programs/operations/ranges.c", &["-D__HIP_PLATFORM_AMD__", "-lroctx64", "-lamdhip64"]);
    let recording = Recording::of(&[&program], &[]);
    assert_eq!(recording.ran.stdout, Ran::of(&mut Command::new(&program)).succeeded().stdout);
    let table = recording.read(&["export", "--format", "csv"]);
    let labels =
        table.lines().map(|row| row.split(',').collect::<Vec<_>>()).filter(|row| ["range", "marker"].contains(&row[1]));
    let labels: Vec<_> = labels.map(|row| (row[2], !row[7].is_empty())).collect();
    let marker = r#""'=loss ""fell""\n\u{1b}[31m""#;
    let ended = |name| (name, true);
    let expected = [
        ended("step 0"),
        ended("step 1"),
        ended("prefetch"),
        (marker, false),
        ended("checkpoint"),
        ended("epoch"),
        ("never popped", false),
    ];
    assert_eq!(labels, expected);
    assert_eq!(recording.read(&["dump", "-f", "range:step* name:hipMemsetAsync"]).lines().count(), 2);
    assert!(!recording.replay(&[], &[]).is("match").text.contains("roctx"));
}
