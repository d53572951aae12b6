//! Runs the commands of docs/debugging.md, each section on a program that has its symptom.

use super::{Findings, buggy_program};
use crate::harness::{Ran, assert_contains, checkout};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

/// The status of `beta-is-zero` when new memory happened to hold a NaN. The guide starts from a run that worked.
const UNLUCKY: i32 = 77;

fn guide() -> String {
    std::fs::read_to_string(checkout().join("docs/debugging.md")).unwrap()
}

fn commands(section: &str) -> Vec<&str> {
    section.lines().filter(|line| line.starts_with("hiptape ")).collect()
}

/// A folder in which `./app` is one case of the program with the mistakes.
struct Desk(TempDir);

impl Desk {
    fn new(case: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        let app = desk.0.path().join("app");
        std::fs::write(&app, format!("#!/bin/sh\nexec '{}' {case}\n", buggy_program("mistakes", &[]).display()))
            .unwrap();
        std::fs::set_permissions(app, PermissionsExt::from_mode(0o755)).unwrap();
        desk
    }

    fn run(&self, command: &str) -> Ran {
        let binary = Path::new(env!("CARGO_BIN_EXE_hiptape")).parent().unwrap();
        let path = format!("{}:{}", binary.display(), std::env::var("PATH").unwrap());
        let seq = || Findings::of(&self.0.path().join("run.hiptape"), &[]).0[0]["seq"].to_string();
        let command = if command.contains("SEQ") { command.replace("SEQ", &seq()) } else { command.into() };
        Ran::of(Command::new("sh").args(["-c", &command]).env("PATH", path).current_dir(self.0.path()))
    }

    /// `expected` has the status of each of the section's commands, and a part of what it prints.
    #[track_caller]
    fn follow(&self, title: &str, expected: &[(i32, &str)]) {
        let guide = guide();
        let commands = commands(guide.split("\n## ").find(|section| section.starts_with(title)).unwrap());
        assert_eq!(commands.len(), expected.len(), "{commands:#?}");
        for (command, (status, part)) in commands.into_iter().zip(expected) {
            let mut ran = self.run(command);
            for _ in 0..40 {
                if ran.status != UNLUCKY {
                    break;
                }
                std::fs::remove_file(self.0.path().join("run.hiptape")).unwrap();
                ran = self.run(command);
            }
            assert_eq!(ran.status, *status, "{ran:#?}");
            assert_contains(&(ran.stdout + &ran.stderr), part);
        }
    }
}

#[test]
fn each_section_with_commands_has_a_test_and_each_kind_a_row() {
    let guide = guide();
    assert_eq!(guide.split("\n## ").filter(|section| !commands(section).is_empty()).count(), 6);
    hiptape_analysis::doctor::KINDS
        .iter()
        .for_each(|kind| assert_contains(&guide, &format!("\n| `{}` |", kind.name())));
}

#[test]
#[ignore = "needs ROCm"]
fn the_start() {
    let advice = "next: Free it only after its last use, or pass the allocation that replaced it.\n          hiptape dump run.hiptape --filter uses:dev1";
    assert_contains(&guide(), advice);
    let desk = Desk::new("kernel-after-free");
    desk.follow("# Debugging", &[(0, "wrote"), (1, advice)]);
    assert_contains(&desk.run("hiptape dump run.hiptape --filter uses:dev1").succeeded().stdout, "dev1+16 (freed)");
}

#[test]
#[ignore = "needs ROCm"]
fn a_memory_fault() {
    let expected = [
        (1, "hiptape: next: hiptape triage run.hiptape"),
        (1, "right after the end of dev2"),
        (0, "write_at"),
        (0, "small.hiptape"),
        (0, "reproduced"),
    ];
    Desk::new("overrun").follow("A memory fault", &expected);
}

#[test]
#[ignore = "needs ROCm"]
fn a_hang() {
    let desk = Desk::new("endless-kernel");
    assert_contains(&desk.run("hiptape record -o run.hiptape -- ./app").stderr, "hiptape: note: hang: ");
    desk.follow("A hang", &[(1, "waits for kernel wait_for"), (0, "hipStreamSynchronize"), (0, "wait_for")]);
}

#[test]
#[ignore = "needs ROCm"]
fn old_nans_leak_through_a_beta_of_zero() {
    Desk::new("beta-is-zero")
        .follow("NaNs", &[(0, "wrote"), (0, "match"), (1, "diverged"), (1, "scale_and_add made 64 NaNs")]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_graph_gives_other_results_than_plain_launches() {
    let expected = [(0, "out: 7"), (0, "No edge orders the two nodes"), (1, "diverged")];
    Desk::new("graph-needs-overlap").follow("A graph", &expected);
}

#[test]
#[ignore = "needs ROCm"]
fn it_works_on_my_machine() {
    let desk = Desk::new("beta-is-zero");
    desk.follow("\"It works", &[(0, "wrote"), (0, "match"), (0, "match"), (0, "")]);
    // A machine whose new memory holds something else.
    desk.run("hiptape replay run.hiptape --fill 0xff --checksums -o there.hiptape --force");
    let different = desk.run("hiptape diff here.hiptape there.hiptape");
    assert_eq!(different.status, 1, "{different:#?}");
    assert_contains(&different.stdout, "scale_and_add");
}
