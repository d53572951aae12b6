//! Programs with mistakes, each of which hiptape must lead to, and their correct twins, about which it must keep quiet.

mod hazards;
mod libraries;
mod machine_code;
mod mistakes;
mod probes;
mod speed;

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Ran, Recording, assert_contains, checkout, hiptape};
use serde_json::Value;
use std::path::{Path, PathBuf};

const NOTES_ON_SPEED: [&str; 5] =
    ["blocking-copy", "frequent-sync", "small-copies", "launch-bound", "allocation-in-loop"];

pub struct Findings(Vec<Value>);

impl Findings {
    /// Runs the doctor, and checks what the contract promises.
    pub fn of(trace: &Path, options: &[&str]) -> Self {
        Self::in_output(&Ran::of(hiptape().args(["doctor", "--json"]).args(options).arg(trace)), 0)
    }

    /// `otherwise` is the status unless there is an error.
    pub fn in_output(ran: &Ran, otherwise: i32) -> Self {
        let findings = Self(ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect());
        for finding in &findings.0 {
            assert!(finding["seq"].is_u64() && finding["kind"].is_string() && finding["next"] != "", "{finding}");
            assert!(["error", "warning", "note"].contains(&finding["severity"].as_str().unwrap()), "{finding}");
        }
        assert_eq!(ran.status, if findings.kinds("error").is_empty() { otherwise } else { 1 }, "{ran:#?}");
        findings
    }

    /// On a busy machine, any program with a loop can earn one.
    fn without_notes_on_speed(mut self) -> Self {
        self.0.retain(|finding| !NOTES_ON_SPEED.iter().any(|kind| finding["kind"] == *kind));
        self
    }

    pub fn kinds(&self, severity: &str) -> Vec<&str> {
        let found = self.0.iter().filter(|finding| finding["severity"] == severity);
        let mut kinds: Vec<_> = found.map(|finding| finding["kind"].as_str().unwrap()).collect();
        kinds.dedup();
        kinds
    }

    pub fn text(&self) -> String {
        self.0
            .iter()
            .map(|finding| format!("{} {}: {}\n", finding["severity"], finding["kind"], finding["message"]))
            .collect()
    }

    /// The kinds of its errors and of its warnings, in the doctor's order.
    #[track_caller]
    pub fn are(self, errors: &[&str], warnings: &[&str]) -> Self {
        assert_eq!((&*self.kinds("error"), &*self.kinds("warning")), (errors, warnings), "{}", self.text());
        self
    }

    /// The first of a kind. `#_` in a part stands for any call's number.
    #[track_caller]
    pub fn says(&self, kind: &str, parts: &[&str]) -> &Value {
        let finding = self.0.iter().find(|finding| finding["kind"] == kind);
        let finding = finding.unwrap_or_else(|| panic!("no {kind} among\n{}", self.text()));
        let pieces = finding["message"].as_str().unwrap().split('#');
        let message = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit())).collect::<Vec<_>>();
        parts.iter().for_each(|part| assert_contains(&message.join("#_"), part));
        finding
    }
}

/// A correct program has none. The harnesses of all other programs and clients ask this too.
#[track_caller]
pub fn assert_errors(recording: &Recording, kinds: &[&str]) {
    let findings = Findings::of(&recording.path, &[]);
    assert_eq!(findings.kinds("error"), kinds, "{}", findings.text());
}

pub fn buggy_program(name: &str, flags: &[&str]) -> PathBuf {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    compile("hipcc", &format!("tests/programs/bugs/{name}.hip"), &[&[&target, "-Xarch_host", "-g"], flags].concat())
}

fn record_mistake(options: &[&str], args: &[&str]) -> Recording {
    let program = buggy_program("mistakes", &[]);
    Recording::with_options(options, &[&[program.to_str().unwrap()], args].concat(), &[])
}

/// Checks that a call of a finding was made from the line of mistakes.hip that ends in this comment.
#[track_caller]
fn assert_line(finding: &Value, role: &str, comment: &str) {
    assert_line_of("mistakes.hip", finding, role, comment)
}

#[track_caller]
fn assert_line_of(program: &str, finding: &Value, role: &str, comment: &str) {
    let source = std::fs::read_to_string(checkout().join("tests/programs/bugs").join(program)).unwrap();
    let line = 1 + source.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    let call = finding["calls"].as_array().unwrap().iter().find(|call| call["role"] == role).unwrap();
    let is_own = |frame: &&Value| frame["file"].as_str().is_some_and(|file| file.ends_with(program));
    let is_stub = |frame: &&Value| frame["function"].as_str().is_some_and(|name| name.contains("__device_stub__"));
    let frame = call["stack"].as_array().unwrap().iter().filter(is_own).find(|frame| !is_stub(frame));
    assert_eq!(frame.map(|frame| &frame["line"]), Some(&line.into()), "{call:#}");
}
