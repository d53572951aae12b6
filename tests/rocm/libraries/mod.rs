//! MIOpen and hipDNN, recorded and replayed at their own level.

mod driver;
mod hipdnn;
mod miopen;
mod substitutions;

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Env, Ran, Recording, Report, checkout};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

/// Kernels are compiled once for all tests.
static KERNEL_CACHE: LazyLock<String> = LazyLock::new(|| format!("{}/miopen", env!("CARGO_TARGET_TMPDIR")));

/// Debian's build lacks the sources of those kernels.
const NO_WINOGRAD: (&str, &str) = ("MIOPEN_DEBUG_CONV_WINOGRAD", "0");

/// A machine's MIOpen, with databases that are its own.
pub struct Miopen {
    databases: tempfile::TempDir,
}

impl Miopen {
    pub fn new() -> Self {
        Self { databases: tempfile::tempdir().unwrap() }
    }

    pub fn env<'a>(&'a self, more: Env<'a>) -> Vec<(&'a str, &'a str)> {
        let own = [
            ("MIOPEN_USER_DB_PATH", self.databases.path().to_str().unwrap()),
            ("MIOPEN_CUSTOM_CACHE_DIR", KERNEL_CACHE.as_str()),
            NO_WINOGRAD,
            ("MIOPEN_DRIVER_USE_GPU_REFERENCE", "0"),
        ];
        [&own, more].concat()
    }

    pub fn run(&self, command: &[&str], env: Env) -> Ran {
        Ran::of(Command::new(command[0]).args(&command[1..]).envs(self.env(env)))
    }

    pub fn record(&self, command: &[&str]) -> Recording {
        Recording::of(command, &self.env(&[]))
    }

    /// Records some cases of a program in tests/programs/libraries.
    pub fn record_cases(&self, name: &str, cases: &[&str]) -> Recording {
        self.record(&[&[program(name).as_str()], cases].concat())
    }

    pub fn replay(&self, recording: &Recording, options: &[&str], env: Env) -> Report {
        recording.replay(&[&["--level", "library"], options].concat(), &self.env(env))
    }

    /// With nothing substituted, and the same bytes compared at both.
    #[track_caller]
    pub fn matches_at_both_levels(&self, recording: &Recording, options: &[&str], env: Env) -> Report {
        assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
        crate::doctor::assert_errors(recording, &[]);
        let (hip, library) =
            (recording.replay(options, &[]).is("match"), self.replay(recording, options, env).is("match"));
        assert_eq!([&hip.json["level"], &library.json["level"]], ["hip", "library"]);
        assert!(!library.text.contains("substitution"), "{}", library.text);
        library
    }
}

pub fn program(name: &str) -> String {
    let flags = [&format!("--offload-arch={}", *NATIVE_TARGET), "-O1", "-lMIOpen"];
    compile("hipcc", &format!("tests/programs/libraries/{name}.hip"), &flags).to_str().unwrap().into()
}

/// All the cases that a program has.
fn cases(name: &str) -> Vec<String> {
    let source = std::fs::read_to_string(checkout().join(format!("tests/programs/libraries/{name}.hip"))).unwrap();
    let table = source.split_once("run_cases(").unwrap().1;
    table.split('"').skip(1).step_by(2).map(String::from).collect()
}

/// Each file's name and contents.
fn files_in(folder: &Path) -> std::collections::BTreeMap<std::path::PathBuf, Vec<u8>> {
    let files = Ran::of(Command::new("find").arg(folder).args(["-type", "f"])).succeeded().stdout;
    files.lines().map(|path| (path.into(), std::fs::read(path).unwrap())).collect()
}
