//! A trace holds what the GPU was handed, and no more.

use super::habit;
use crate::harness::{Recording, assert_contains};
use std::path::PathBuf;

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
