//! What the folder holds, and what it leaves alone.

use super::{Triaged, program, record};
use crate::harness::{Ran, Recording, assert_contains, checkout, hiptape, replay};
use hiptape_formats::machine::host_name;
use std::path::Path;
use std::process::Command;

/// Everything in a folder's files, a trace as it is once decompressed.
fn all_text(folder: &Path) -> String {
    let text = |path: &Path| match path.extension() {
        _ if path.is_dir() => all_text(path),
        Some(ending) if ending == "hiptape" => {
            Ran::of(Command::new("zstd").args(["-d", "-c"]).arg(path)).succeeded().stdout
        }
        _ => String::from_utf8_lossy(&std::fs::read(path).unwrap()).into(),
    };
    folder.read_dir().unwrap().map(|entry| text(&entry.unwrap().path())).collect()
}

#[test]
#[ignore = "needs ROCm"]
fn no_file_holds_a_path_the_host_or_the_command() {
    let home = tempfile::Builder::new().prefix("private home").tempdir().unwrap();
    let app = home.path().join("private-app");
    std::fs::copy(program(), &app).unwrap();
    let env = [("MIOPEN_USER_DB_PATH", "/data/private-db"), ("HIP_FORCE_DEV_KERNARG", "0")];
    let recording = Recording::of(&[app.to_str().unwrap(), "assertion", "--private-word"], &env);
    let (host, checkout) = (host_name(), checkout().to_str().unwrap());
    let secrets = ["private home", "private-app", "private-db", "private-word", checkout, "tests/programs", &host];
    let recorded = recording.decompressed();
    secrets.iter().for_each(|secret| assert!(recorded.contains(secret), "{secret}"));

    let triaged = Triaged::of(&recording).names("gpu-fault");
    let (sent, report) = (all_text(triaged.folder.path()), triaged.report());
    // A host's name can be so short that any text holds it.
    secrets.iter().filter(|it| it.len() > 5).for_each(|secret| assert!(!sent.contains(secret), "{secret}\n{report}"));
    assert!(!all_text(&triaged.folder.path().join("program")).contains("failures.hip"));
    let parts =
        ["failures.hip:", "HIP_FORCE_DEV_KERNARG=0", "HIP 7", "gfx", "of the program's input data", "kernel insist"];
    parts.iter().for_each(|part| assert_contains(&report, part));
    assert_contains(&report, "hiptape replay reproducer.hiptape\n");
    replay(&triaged.reproducer(), &[], &[]).is("reproduced");
    let again = Ran::of(hiptape().args(["triage", "--cpu"]).arg(triaged.reproducer()).current_dir(&home));
    assert_contains(&again.stdout, "The trace was stripped of its source lines");
}

#[test]
#[ignore = "needs ROCm"]
fn full_the_program_fails_as_the_recording_did() {
    let triaged = Triaged::of(&record(&["fault"])).names("out-of-bounds");
    let report = triaged.report();
    let commands = report.lines().find(|line| line.starts_with("cd program")).unwrap();
    let ran = Ran::of(Command::new("sh").args(["-c", commands]).current_dir(triaged.folder.path()));
    assert_eq!(ran.status, 1, "{ran:#?}");
    assert_contains(&(ran.stdout + &ran.stderr), "hipErrorIllegalAddress");
}

#[test]
#[ignore = "needs ROCm"]
fn a_folder_keeps_its_other_files() {
    let recording = record(&["refused"]);
    let (folder, read) = (recording.folder.path(), |path: &Path| std::fs::read_to_string(path).unwrap());
    let triage =
        |options: &[&str]| Ran::of(hiptape().arg("triage").arg(&recording.path).args(options).current_dir(folder));
    std::fs::create_dir_all(folder.join("out/program")).unwrap();
    let own = ["out/notes.txt", "out/program/main.cpp", "out/report.md"].map(|name| folder.join(name));
    own.iter().for_each(|path| std::fs::write(path, "mine").unwrap());

    let refused = triage(&["-o", "out"]);
    assert!(refused.status == 2 && refused.stderr.contains("report.md exists"), "{refused:#?}");
    assert_eq!(own.each_ref().map(|path| read(path)), ["mine"; 3]);
    assert_eq!(triage(&["-o", "out", "--force"]).status, 1);
    assert_eq!([read(&own[0]), read(&own[1])], ["mine"; 2]);
    assert_contains(&read(&own[2]), "cd program-2 ");

    let ran = triage(&[]);
    assert!(ran.stdout.lines().last().unwrap().starts_with("Next"), "{ran:#?}");
    assert!(folder.join("a trace-triage/reproducer.hiptape").is_file(), "{ran:#?}");
}
