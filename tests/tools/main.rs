//! The verbs that compare and rewrite traces, and what every verb does with a stranger's file. None needs a GPU.

mod checkpoints;
mod damage;
mod hostile;
mod interruptions;
mod manual;
mod names;
mod outputs;
mod processes;
mod rewriting;

use hiptape_formats::rewrite::Rewriter;
use hiptape_formats::trace::{Facts, Header, Trace};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Every verb that reads a trace, in each of its forms that prints text. `FILE` stands for the trace.
const VERBS: [&str; 18] = [
    "info FILE",
    "info FILE --json",
    "dump FILE",
    "dump FILE --json",
    "stats FILE",
    "stats FILE --json",
    "view FILE",
    "doctor FILE",
    "doctor FILE --json",
    "diff other FILE",
    "diff FILE other --json",
    "export FILE --format csv",
    "export FILE --format chrome",
    "export FILE --format dot",
    "export FILE --format hip -o program --force",
    "trim FILE --until 5 -o copy --force",
    "strip FILE --host -o copy --force",
    "replay FILE --hip-library /no/such/hip.so",
];

#[derive(Debug, PartialEq)]
struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

/// A hang ends with the status 124.
fn run(folder: &Path, words: &str, file: impl AsRef<OsStr>) -> Ran {
    let words = words.split(' ').map(|word| if word == "FILE" { file.as_ref() } else { word.as_ref() });
    let output = Command::new("timeout")
        .args(["120", env!("CARGO_BIN_EXE_hiptape")])
        .args(words)
        .current_dir(folder)
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap_or(-1), stdout, stderr }
}

fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/sample.hiptape")
}

/// A copy of a trace with other facts.
fn copy_with(source: &Path, target: &Path, edit: impl FnOnce(&mut Header, &mut Facts)) {
    let trace = Trace::open(source).unwrap();
    let (mut header, mut facts) = (trace.header.clone(), trace.facts.clone());
    edit(&mut header, &mut facts);
    let mut copy = Rewriter::new(&trace, std::fs::File::create(target).unwrap(), &header, &facts).unwrap();
    trace.for_each_call(|call| copy.copy(call).map(drop)).unwrap();
    copy.finish().unwrap();
}
