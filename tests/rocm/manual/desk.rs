//! A folder in which the manual's commands run as they are written.

use crate::frameworks::VARIABLES;
use crate::harness::{Ran, assert_contains, checkout, hiptape};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// The status with which a program asks to be recorded again, since new memory happened to spoil its run.
const UNLUCKY: i32 = 77;

pub fn page(path: &str) -> String {
    std::fs::read_to_string(checkout().join(path)).unwrap()
}

/// The lines of the code blocks in that language.
pub fn lines_in<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = text.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).flat_map(str::lines).collect()
}

pub struct Desk {
    folder: TempDir,
    /// What the reader fills in, such as SEQ, and figures that are too large for a test.
    changes: Vec<(&'static str, String)>,
}

impl Desk {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), changes: Vec::new() }
    }

    /// `./app` then runs this.
    pub fn with_app(self, program: impl AsRef<Path>, arguments: &str) -> Self {
        let app = self.path("app");
        std::fs::write(&app, format!("#!/bin/sh\nexec '{}' {arguments}\n", program.as_ref().display())).unwrap();
        std::fs::set_permissions(app, PermissionsExt::from_mode(0o755)).unwrap();
        self
    }

    /// Copies a file of the checkout to `train.py`.
    pub fn with_script(self, script: &str) -> Self {
        std::fs::copy(checkout().join(script), self.path("train.py")).unwrap();
        self
    }

    pub fn with(mut self, written: &'static str, typed: impl ToString) -> Self {
        self.changes.push((written, typed.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn run(&self, command: &str) -> Ran {
        let command = self.changes.iter().fold(command.to_string(), |text, (from, to)| text.replace(from, to));
        let binary = PathBuf::from(hiptape().get_program());
        let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-c", &command]).env("PATH", path).current_dir(&self.folder);
        if ["python3", "mpirun"].iter().any(|program| command.contains(program)) {
            shell.envs(VARIABLES.iter().copied());
        }
        for _ in 0..40 {
            let ran = Ran::of(&mut shell);
            if ran.status != UNLUCKY {
                return ran;
            }
            std::fs::remove_file(self.path("run.hiptape")).unwrap();
        }
        panic!("{command} never worked");
    }

    /// `expected` has each command's status, and a part of what it prints.
    #[track_caller]
    pub fn follow(&self, commands: &[&str], expected: &[(i32, &str)]) {
        assert_eq!(commands.len(), expected.len(), "{commands:#?}");
        for (command, (status, part)) in commands.iter().zip(expected) {
            let ran = self.run(command);
            assert_eq!(ran.status, *status, "{ran:#?}");
            assert_contains(&(ran.stdout + &ran.stderr), part);
        }
    }
}
