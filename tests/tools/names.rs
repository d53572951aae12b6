//! Whatever a trace's file is called, every verb reads it.

use crate::{VERBS, run, sample};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

pub fn odd_names() -> Vec<Vec<u8>> {
    let names: [&[u8]; 6] =
        [b"caf\xe9\xff.hiptape", b"-dash", b"two\nlines.json", b"it's \"$(x)\" \\*", b".hiptape", b"\x1b[2J"];
    names.into_iter().map(Vec::from).chain([("é".repeat(127) + "x").into()]).collect()
}

#[test]
fn every_verb_takes_any_name() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["other", "plain"] {
        std::fs::copy(sample(), folder.path().join(name)).unwrap();
    }
    let verbs =
        VERBS.into_iter().chain(["trim FILE --until 5", "strip FILE --host", "replay FILE --json --hip-library /"]);
    for verb in verbs {
        let expected = run(folder.path(), verb, "plain");
        for name in odd_names() {
            let name = [if name[0] == b'-' { b"./".as_slice() } else { b"" }, &name].concat();
            std::fs::copy(sample(), folder.path().join(OsStr::from_bytes(&name))).unwrap();
            let ran = run(folder.path(), verb, OsStr::from_bytes(&name));
            let lines = |text: &str| text.lines().count();
            assert_eq!(
                (ran.status, lines(&ran.stdout), lines(&ran.stderr)),
                (expected.status, lines(&expected.stdout), lines(&expected.stderr)),
                "{verb} on {}: {ran:?}",
                name.escape_ascii()
            );
            assert!(!ran.stdout.contains('\x1b') && !ran.stderr.contains('\x1b'), "{verb}: {ran:?}");
        }
    }
}

#[test]
fn the_command_that_the_doctor_suggests_works_in_a_shell() {
    let folder = tempfile::tempdir().unwrap();
    for name in odd_names() {
        let name = OsStr::from_bytes(&name);
        let mut script = hiptape_test_support::script::Script::new(&folder.path().join(name), &["app"], 0);
        script.fail("hipSetDevice", &[9], 101);
        script.end(hiptape_formats::trace::Outcome::Exited(1));
        let advice = run(folder.path(), "doctor -- FILE", name).stdout;
        let command = advice.lines().find_map(|line| line.trim().strip_prefix("hiptape dump")).expect(&advice);
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("\"$0\" dump{command}"), env!("CARGO_BIN_EXE_hiptape")]).current_dir(&folder);
        let output = shell.output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("hipSetDevice"), "{command}: {output:?}");
    }
}
