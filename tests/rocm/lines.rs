//! Each call says from which line of the program's own it was made.

use crate::build::{NATIVE_TARGET, compile, rocm_library};
use crate::harness::{Ran, Recording, assert_contains, checkout, hiptape};
use hiptape_formats::trace::{StackFrame, Trace};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The name of each call that the program itself made, with its stack.
pub fn stacks(path: &Path) -> Vec<(String, Vec<StackFrame>)> {
    let (trace, mut found) = (Trace::open(path).unwrap(), Vec::new());
    let visited = trace.for_each_call(|call| {
        let frames = call.stack().map(|id| trace.facts.stacks[&id].clone()).unwrap_or_default();
        found.extend((call.depth == 0).then(|| (trace.model[call.function].name.clone(), frames)));
        Ok(())
    });
    visited.map(|()| found).unwrap()
}

/// `NAME LINE` for each call that has a line, which must be in this file.
pub fn lines_in(path: &Path, file: &str) -> Vec<String> {
    let line = |(name, frames): (String, Vec<StackFrame>)| {
        let own = StackFrame::own_among(&frames)?;
        assert!(own.file.as_ref()?.ends_with(file), "{name}: {own:?}");
        Some(format!("{name} {}", own.line?))
    };
    stacks(path).into_iter().filter_map(line).collect()
}

fn stripped(recording: &Recording, option: &str) -> PathBuf {
    let path = recording.folder.path().join(option);
    Ran::of(hiptape().args(["strip", option, "-o"]).args([&path, &recording.path])).succeeded();
    path
}

fn script(name: &str) -> [PathBuf; 3] {
    let flags = [&format!("--offload-arch={}", *NATIVE_TARGET), "--cuda-device-only", "-DSALT=2"];
    let code = compile("hipcc", "tests/programs/clients/kernel.hip", &flags);
    [checkout().join("tests/programs/lines").join(name), rocm_library("libamdhip64.so"), code]
}

fn c_program(name: &str, flags: &[&str]) -> PathBuf {
    compile("cc", &format!("tests/programs/lines/{name}.c"), &[flags, &["-lamdhip64"]].concat())
}

/// Holds each call's Python frames against those that Python itself saw.
fn has_pythons_own_stacks(options: &[&str], python: &[PathBuf]) -> Recording {
    let recording = Recording::with_options(options, &[python, &script("places.py")].concat(), &[]);
    assert!(recording.ran.status == 0 && !recording.ran.stderr.contains("Python"), "{}", recording.ran.stderr);
    let expected: Vec<(String, Vec<_>)> =
        recording.ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut calls = stacks(&recording.path);
    calls.retain(|(name, _)| expected.iter().any(|(own, _)| own == name));
    assert!(calls.len() == expected.len() && calls.len() > 400, "{python:?}: {} calls", calls.len());
    for ((name, frames), expected) in calls.into_iter().zip(expected) {
        assert!(StackFrame::own_among(&frames).unwrap().file.as_ref().unwrap().ends_with("places.py"));
        let place = |frame: StackFrame| (frame.file.unwrap(), frame.line.unwrap(), frame.function.unwrap());
        assert_eq!(
            (name, frames.into_iter().filter(StackFrame::is_python).map(place).collect()),
            expected,
            "{python:?}"
        );
    }
    recording
}

fn ends_beside_daemons(python: &Path) {
    let recording = Recording::of(&[&[python.into()], &script("daemons.py")[..]].concat(), &[]);
    assert_eq!(recording.ran.status, 0, "{python:?}: {}", recording.ran.stderr);
    assert!(lines_in(&recording.path, "daemons.py").len() >= 3);
}

fn gets_one_note(command: &[PathBuf], words: &str) {
    let recording = Recording::of(command, &[]);
    assert_eq!((recording.ran.status, recording.ran.stderr.matches(words).count()), (0, 1), "{}", recording.ran.stderr);
    assert_eq!(lines_in(&recording.path, ""), [""; 0]);
}

#[test]
#[ignore = "needs ROCm"]
fn python_calls_have_their_stacks_until_those_are_stripped() {
    let recording = has_pythons_own_stacks(&[], &["python3".into()]);
    let with_native: Vec<_> =
        stacks(&recording.path).into_iter().filter(|(_, frames)| !frames.iter().all(StackFrame::is_python)).collect();
    assert!(matches!(&with_native[..], [(failed, _)] if failed == "hipMemcpy"), "{with_native:?}");
    assert!(!recording.decompressed().contains("a private remark"));
    for option in ["--stacks", "--paths"] {
        let copy = stripped(&recording, option);
        assert_eq!(lines_in(&copy, ""), [""; 0]);
        assert!(!Ran::of(Command::new("zstd").args(["-d", "-c"]).arg(&copy)).succeeded().stdout.contains("made7.py"));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_shared_python_can_come_and_go_and_has_native_frames_on_request() {
    let ask = "import sys; print('libpython%d.%d.so.1.0' % sys.version_info[:2], end='')";
    let library = Ran::of(Command::new("python3").args(["-c", ask])).succeeded().stdout.into();
    let recording = has_pythons_own_stacks(&["--stacks"], &[c_program("embedder", &[]), library]);
    let (_, launch) = stacks(&recording.path).into_iter().rfind(|(name, _)| name.contains("Launch")).unwrap();
    assert!(launch.iter().any(|frame| frame.object.ends_with("embedder")), "{launch:?}");
}

#[test]
#[ignore = "needs ROCm"]
fn python_ends_beside_daemon_threads() {
    ends_beside_daemons(Path::new("python3"));
}

#[test]
#[ignore = "needs ROCm"]
fn an_unknown_python_gets_one_note() {
    // The second has a known number, and other structs.
    for version in ["3.99.0", "3.12.0"] {
        let program = c_program("future", &["-rdynamic", &format!("-DVERSION=\"{version} (main)\"")]);
        gets_one_note(&[program], &format!("calls from Python {version} have no Python lines"));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_version_of_python_has_its_stacks_or_one_note() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("pythons");
    assert!(folder.exists(), "{} is missing: `tests/run --full` installs it", folder.display());
    let python = |version: &str| folder.join(version).join("bin/python3");
    for version in ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"] {
        has_pythons_own_stacks(&[], &[python(version)]);
        ends_beside_daemons(&python(version));
        let library = folder.join(format!("{version}/lib/libpython{version}.so.1.0"));
        has_pythons_own_stacks(&[], &[c_program("embedder", &[]), library]);
    }
    for (version, words) in [("3.8", "from Python 3.8."), ("3.13t", "from free-threaded Python 3.13.")] {
        gets_one_note(&[&[python(version)], &script("places.py")[..]].concat(), words);
    }
}

fn has_its_lines(flags: &[&str], options: &[&str]) -> Recording {
    let library = c_program("library", &["-shared", "-fPIC"]);
    let link = ["-Wno-unused-result", "-lMIOpen", &format!("-Wl,{}", library.display())];
    let program = compile("hipcc", "tests/programs/lines/places.hip", &[flags, &link].concat());
    let recording = Recording::with_options(options, &[program], &[]);
    assert_eq!(recording.ran.status, 0, "{}", recording.ran.stderr);
    assert_eq!(lines_in(&recording.path, "places.hip"), recording.ran.stdout.lines().collect::<Vec<_>>(), "{flags:?}");
    recording
}

#[test]
#[ignore = "needs ROCm"]
fn cpp_calls_have_their_lines() {
    let recording = has_its_lines(&["-Xarch_host", "-g"], &[]);
    assert!(stacks(&recording.path).iter().all(|(_, frames)| frames.len() <= 1));
    assert_eq!(lines_in(&stripped(&recording, "--paths"), ""), [""; 0]);
    assert_contains(&recording.read(&["info"]), "call stacks");

    let whole = has_its_lines(&["-Xarch_host", "-O0", "-Xarch_host", "-g"], &["--stacks"]);
    // In a coroutine, the whole stack is one frame.
    let mut lines = lines_in(&whole.path, "places.hip");
    lines.remove(lines.iter().rposition(|line| line.starts_with("hipMemsetAsync")).unwrap());
    assert_eq!(lines_in(&stripped(&whole, "--paths"), "places.hip"), lines);
}

#[test]
#[ignore = "needs ROCm"]
fn full_cpp_calls_have_their_lines_however_they_were_built() {
    for flags in ["-O0 -gline-tables-only", "-O3 -gline-tables-only", "-O1 -g -fno-omit-frame-pointer", "-O2 -g -gz"] {
        has_its_lines(&flags.split(' ').flat_map(|flag| ["-Xarch_host", flag]).collect::<Vec<_>>(), &[]);
    }
}
