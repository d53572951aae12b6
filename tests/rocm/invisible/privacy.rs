//! A trace holds what the GPU was handed, and no more.

use super::habit;
use crate::clients::client;
use crate::harness::{Recording, assert_contains};
use std::path::{Path, PathBuf};

const SECRET: &str = "xyzzy-plugh";

#[test]
#[ignore = "needs ROCm"]
fn no_secret_in_memory_a_variable_or_the_command_line_reaches_the_trace() {
    let url = format!("https://me:{SECRET}@example.invalid/db");
    let arguments = [&format!("--api-key={SECRET}"), "--token", &format!("a {SECRET}"), &url];
    let command: Vec<_> = habit("secrets").into_iter().chain(arguments.map(PathBuf::from)).collect();
    let env =
        [("SECRET", SECRET), ("HOME_TOWN", SECRET), ("AMD_API_KEY", SECRET), ("MIOPEN_DB", &url), ("HIP_OWN", "kept")];
    let recording = Recording::of(&command, &env);
    assert_eq!(recording.ran.status, 0, "{}", recording.ran.stderr);
    let all = recording.decompressed();
    for kept in ["handed to the GPU", "HIP_OWN", "--api-key=***", "https://me:***@example.invalid/db"] {
        assert_contains(&all, kept);
    }
    assert!(!all.contains(SECRET) && !all.contains("HOME_TOWN"));
    // A call's bytes are stored as their difference from the last one's, which would hide a secret from that search.
    let trace = hiptape_formats::trace::Trace::open(&recording.path).unwrap();
    let visited = trace.for_each_call(|call| {
        assert!(!String::from_utf8_lossy(&[call.args, call.inputs.0, call.outputs().0].concat()).contains(SECRET));
        Ok(())
    });
    visited.unwrap();
}

#[test]
#[ignore = "needs ROCm"]
fn a_childs_command_line_is_masked_too_and_its_own_paths_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("Batch_0x3F9a.npy"), "").unwrap();
    let program = client(&["-lamdhip64"]);
    let script =
        r#"cd "$1" && DB_PW=plugh "$0" --steps 10 Batch_0x3F9a.npy hf_QmFzZTY0dG9rZW5z -u me:xyzzy DB_PW=plugh"#;
    let command = [Path::new("sh"), "-c".as_ref(), script.as_ref(), &program, folder.path()];
    let recording = Recording::of(&command, &[("HIP_REMOTE", "hf_QmFzZTY0dG9rZW5z"), ("AMD_DB_PW", "plugh")]);
    let all = recording.decompressed();
    assert!(["QmFzZTY0", "xyzzy", "plugh"].iter().all(|secret| !all.contains(secret)));
    let kept = &hiptape_formats::trace::Trace::open(&recording.path).unwrap().facts.processes[0].command;
    assert_eq!(kept.join(" "), format!("{} --steps 10 Batch_0x3F9a.npy *** -u *** DB_PW=***", program.display()));
}
