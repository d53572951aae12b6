//! `triage`: from a failure to its cause, and to a folder that is safe to send.

mod causes;
mod folder;
mod others;
mod reports;

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Env, Ran, Recording, assert_contains, checkout, hiptape};
use serde_json::Value;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const SOURCE: &str = "tests/programs/triage/failures.hip";

fn program() -> PathBuf {
    compile("hipcc", SOURCE, &[&format!("--offload-arch={}", *NATIVE_TARGET), "-g"])
}

fn record(arguments: &[&str]) -> Recording {
    Recording::of(&[&[program().to_str().unwrap()], arguments].concat(), &[])
}

pub struct Triaged {
    ran: Ran,
    findings: Vec<Value>,
    folder: TempDir,
}

impl Triaged {
    /// Runs it, and checks what the contract promises.
    pub fn with(trace: &Path, options: &[&str], env: Env) -> Self {
        let (folder, mut command) = (tempfile::tempdir().unwrap(), hiptape());
        command.args(["triage", "--json", "--timeout=1", "-o"]).args([folder.path(), trace]).args(options);
        let ran = Ran::of(command.envs(env.iter().copied()));
        let findings: Vec<Value> = ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let has_cause = findings.first().is_some_and(|first| first["severity"] == "error" && first["cause"] == true);
        assert_eq!(ran.status == 1, has_cause, "{ran:#?}");
        assert!(has_cause || findings.iter().all(|finding| finding["severity"] == "warning"), "{ran:#?}");
        assert!(folder.path().join("report.md").is_file(), "{ran:#?}");
        Self { ran, findings, folder }
    }

    pub fn of(recording: &Recording) -> Self {
        Self::with(&recording.path, &[], &[])
    }

    fn report(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("report.md")).unwrap()
    }

    fn reproducer(&self) -> PathBuf {
        self.folder.path().join("reproducer.hiptape")
    }

    /// Its status, and the kind of its first finding.
    #[track_caller]
    pub fn gives(self, status: i32, kind: &str) -> Self {
        let first = self.findings.first().map_or("", |first| first["kind"].as_str().unwrap());
        assert_eq!((self.ran.status, first), (status, kind), "{}", self.ran.stderr);
        self
    }

    /// It names a cause of this kind, which it has seen again in the reproducer.
    #[track_caller]
    pub fn names(self, kind: &str) -> Self {
        let triaged = self.gives(1, kind).says("How sure");
        assert!(triaged.report().contains("shows the same mistake with"), "{}{}", triaged.ran.stderr, triaged.report());
        assert!(triaged.work().len() < 30, "{:?}", triaged.work());
        triaged
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_contains(&self.ran.stderr, part);
        self
    }

    /// The first finding is at the line of a program that ends in this comment.
    #[track_caller]
    pub fn at(self, source: &str, comment: &str) -> Self {
        let text = std::fs::read_to_string(checkout().join(source)).unwrap();
        let line = 1 + text
            .lines()
            .position(|line| ["//", "#"].iter().any(|mark| line.ends_with(&format!("{mark} {comment}"))))
            .unwrap();
        let place = self.findings[0]["where"].as_str().unwrap_or_default();
        assert!(place.ends_with(&format!("{source}:{line}")), "{place} is not line {line}:\n{}", self.ran.stderr);
        self
    }

    /// For each call of the reproducer that launches, copies, fills or adds a kernel to a graph: its kernel or function.
    fn work(&self) -> Vec<String> {
        let dump = Ran::of(hiptape().args(["dump", "--json"]).arg(self.reproducer())).succeeded().stdout;
        let calls = dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let name = |call: Value| {
            let function = call["name"].as_str().unwrap();
            let is_work = ["Launch", "Memcpy", "Memset", "KernelNode"].iter().any(|word| function.contains(word));
            is_work.then(|| call["kernel"].as_str().unwrap_or(function).split('(').next().unwrap().to_string())
        };
        calls.filter_map(name).collect()
    }
}

/// Runs each, and then lists all that failed.
#[track_caller]
fn for_each<T: std::fmt::Debug>(cases: impl IntoIterator<Item = T>, test: impl Fn(&T)) {
    let fails = |case: &T| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| test(case))).is_err();
    let failed: Vec<_> = cases.into_iter().filter(fails).collect();
    assert!(failed.is_empty(), "{failed:?}");
}
