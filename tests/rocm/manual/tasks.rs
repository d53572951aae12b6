use super::desk::{Desk, lines_in, page};
use crate::doctor::buggy_program;
use crate::frameworks::with_rccl;
use crate::harness::{assert_contains, checkout};
use serde_json::Value;

/// How many commands each page has. The tests below run them all.
const PAGES: [(&str, usize); 8] = [
    ("fault", 5),
    ("hang", 4),
    ("long-job", 6),
    ("nans", 4),
    ("ranks", 5),
    ("report", 7),
    ("slow", 5),
    ("wrong-numbers", 11),
];

fn commands(task: &str) -> Vec<&'static str> {
    lines_in(page(&format!("docs/tasks/{task}.md")).leak(), "sh")
}

fn desk_with(program: &str, case: &str) -> Desk {
    Desk::new().with_app(buggy_program(program, &[]), case)
}

fn json_of(desk: &Desk, command: &str) -> Value {
    serde_json::from_str(desk.run(command).stdout.lines().next().unwrap()).unwrap()
}

#[test]
fn every_page_and_command_is_counted() {
    assert_eq!(std::fs::read_dir(checkout().join("docs/tasks")).unwrap().count(), PAGES.len());
    assert_eq!(PAGES.map(|(task, _)| (task, commands(task).len())), PAGES);
}

#[test]
#[ignore = "needs ROCm"]
fn a_memory_fault() {
    let expected = [
        (1, "hiptape: next: hiptape triage run.hiptape"),
        (1, "out-of-bounds: kernel write_at"),
        (1, "right after the end of dev2"),
        (0, "write_at"),
        (1, "First in thread"),
    ];
    desk_with("mistakes", "overrun").follow(&commands("fault"), &expected);
}

#[test]
#[ignore = "needs ROCm"]
fn a_hang() {
    let expected = [
        (137, "hiptape: note: hang: "),
        (1, "waits for kernel wait_for"),
        (0, "hipStreamSynchronize"),
        (1, "hang: kernel wait_for"),
    ];
    desk_with("mistakes", "endless-kernel").follow(&commands("hang"), &expected);
}

#[test]
#[ignore = "needs ROCm"]
fn full_nans() {
    let (desk, commands) = (Desk::new().with_script("examples/train.py"), commands("nans"));
    desk.follow(&commands[..3], &[(0, "loss nan"), (1, "train.py:14"), (1, "cupy_sqrt")]);
    let seq = &json_of(&desk, "hiptape replay run.hiptape --find-nan --json")["culprit"]["seq"];
    let desk = desk.with("SEQ", seq);
    desk.follow(&commands[3..], &[(3, "input.npy")]);
    desk.run(r#"python3 -c 'import numpy; x = numpy.load("input.npy"); assert x.shape == (16,) and x.min() < 0'"#)
        .succeeded();
}

#[test]
#[ignore = "needs ROCm"]
fn wrong_numbers() {
    let commands = commands("wrong-numbers");
    desk_with("hazards", "two-writers").follow(&commands[..2], &[(0, "wrote"), (1, "stream-race")]);

    let desk = Desk::new();
    for (name, variant) in [("works", ""), ("fails", "scalar")] {
        let program = crate::tools::build("variants", &[]);
        desk.run(&format!("hiptape record -o {name}.hiptape -- '{}' {variant}", program.display())).succeeded();
    }
    desk.follow(&commands[2..4], &[(1, "first difference: argument"), (1, "first difference: what")]);

    // The other machine's new memory holds something else.
    let desk = desk_with("mistakes", "beta-is-zero").with("-o there", "--fill 0xff -o there");
    desk.follow(&commands[4..8], &[(0, "wrote"), (0, "match"), (1, "there.hiptape"), (1, "scale_and_add")]);

    let expected = [(0, "out: 7"), (0, "No edge orders the two nodes"), (1, "diverged")];
    // Nothing makes the graph's nodes overlap, so a run in which they did not is recorded again.
    desk_with("mistakes", "graph-needs-overlap | grep 'out: 7' || exit 77").follow(&commands[8..], &expected);
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_slow_step() {
    let expected = [(0, "wrote"), (0, "frequent-sync"), (0, "24 steps"), (0, "train.py:29"), (0, "24 steps")];
    // With its sleeps, the script's habits cost about as much as earns a note.
    let desk = Desk::new().with_script("tests/programs/frameworks/slow_cupy.py").with("train.py", "train.py 24");
    desk.follow(&commands("slow"), &expected);
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_long_job() {
    let commands = commands("long-job");
    let desk = Desk::new().with_script("tests/programs/checkpoints/long_job.py").with("train.py", "train.py 300");
    let desk = desk.with("triage run", "triage --budget 40s run").with("2min", "200ms").with("10min", "200ms");
    desk.follow(&commands[..4], &[(1, "hiptape triage"), (1, "look_up"), (1, "wrote"), (1, "gpu-fault")]);
    ["run", "ring"]
        .iter()
        .for_each(|name| assert_contains(&desk.run(&format!("hiptape info {name}.hiptape")).stdout, "checkpoint"));

    let desk = Desk::new().with_script("tests/programs/frameworks/slow_cupy.py");
    let desk = desk.with("step#500", "forward#5").with("step#502", "forward#7");
    desk.follow(&commands[4..], &[(0, "wrote"), (0, "match")]);
}

#[test]
#[ignore = "needs ROCm"]
fn full_many_ranks() {
    let two_on_loopback = "--allow-run-as-root --oversubscribe --bind-to none --host localhost:2 -n 2 \
        --prtemca oob_tcp_if_include lo --prtemca prte_if_include lo";
    let desk = Desk::new().with_app(with_rccl("tests/programs/ranks/job.hip"), "id sum");
    let (desk, commands) = (desk.with("-n 512", two_on_loopback).with("-300", "-1"), commands("ranks"));
    desk.follow(&commands[..3], &[(0, "run-1.hiptape"), (0, "2 ranks"), (0, "2 kernels")]);
    std::fs::remove_file(desk.path("id")).unwrap();
    desk.follow(&commands[3..], &[(0, "whole-1.hiptape"), (0, "RCCL was not called")]);
}

#[test]
#[ignore = "needs ROCm"]
fn sending_a_report() {
    let (desk, commands) = (desk_with("mistakes", "overrun"), commands("report"));
    desk.follow(&commands[..4], &[(1, "wrote"), (1, "report/report.md"), (0, "holds"), (0, "reproduced")]);
    assert!(desk.path("report/program/main.cpp").exists());
    let seq = &json_of(&desk, "hiptape doctor run.hiptape --json")["seq"];
    desk.with("SEQ", seq).follow(&commands[4..], &[(0, "small.hiptape"), (0, "shared.hiptape"), (0, "hipcc")]);
}
