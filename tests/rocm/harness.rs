//! Runs hiptape as a user does.

use serde_json::Value;
use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub type Env<'a> = &'a [(&'a str, &'a str)];

/// Makes the software GPU a model that the tests do not otherwise use.
pub const ANOTHER_GPU: (&str, &str) = ("SOFTGPU_TARGET", "gfx942");

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn hiptape() -> Command {
    Command::new(env!("CARGO_BIN_EXE_hiptape"))
}

#[derive(Debug)]
pub struct Ran {
    pub command: String,
    /// As a shell gives it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        crate::switches::require_those_of(command);
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let status = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
        Self { command: format!("{command:?}"), status, stdout, stderr }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, 0, "{}\n{}{}", self.command, self.stdout, self.stderr);
        self
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected\n  {part}\nin\n{text}");
}

pub struct Recording {
    pub ran: Ran,
    pub path: PathBuf,
    pub folder: TempDir,
}

impl Recording {
    pub fn of(command: &[impl AsRef<OsStr>], env: Env) -> Self {
        Self::with_options(&[], command, env)
    }

    pub fn with_options(options: &[&str], command: &[impl AsRef<OsStr>], env: Env) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a trace.hiptape");
        let ran = Ran::of(
            hiptape()
                .arg("record")
                .args(options)
                .arg("-o")
                .arg(&path)
                .arg("--")
                .args(command)
                .envs(env.iter().copied()),
        );
        Self { ran, path, folder }
    }

    /// The output of a verb that reads the trace.
    pub fn read(&self, verb_and_options: &[&str]) -> String {
        Ran::of(hiptape().args(verb_and_options).arg(&self.path)).succeeded().stdout
    }

    pub fn calls(&self) -> Vec<Value> {
        self.read(&["dump", "--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn replay(&self, options: &[&str], env: Env) -> Report {
        replay(&self.path, options, env)
    }

    /// Everything in the file, as `zstd` itself decompresses it.
    pub fn decompressed(&self) -> String {
        Ran::of(Command::new("zstd").args(["-d", "-c"]).arg(&self.path)).succeeded().stdout
    }
}

pub struct Report {
    pub text: String,
    pub json: Value,
}

impl Report {
    pub fn verdict(&self) -> &str {
        self.json["verdict"].as_str().unwrap()
    }

    #[track_caller]
    pub fn is(self, verdict: &str) -> Self {
        assert_eq!(self.verdict(), verdict, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert_contains(&self.text, part);
        self
    }
}

/// Replays, and checks what the contract promises of every report.
pub fn replay(trace: &Path, options: &[&str], env: Env) -> Report {
    let ran = Ran::of(hiptape().args(["replay", "--json"]).args(options).arg(trace).envs(env.iter().copied()));
    assert_eq!(ran.stdout.lines().count(), 1, "{ran:#?}");
    let report = Report {
        json: serde_json::from_str(&ran.stdout).unwrap(),
        text: format!("with {env:?}: {}{}", ran.stdout, ran.stderr),
    };
    let status = match report.verdict() {
        "match" | "reproduced" => 0,
        "diverged" => 1,
        _ => 3,
    };
    assert_eq!(ran.status, status, "{}", report.text);
    assert!(report.json["checked_bytes"].as_u64().unwrap() > 0 || report.verdict() != "match", "{}", report.text);
    report
}
