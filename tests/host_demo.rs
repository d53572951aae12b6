//! The README's first steps, on this machine itself.

use std::path::Path;
use std::process::Command;

const HIPTAPE: &str = env!("CARGO_BIN_EXE_hiptape");

fn example(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name)
}

#[test]
#[ignore = "needs ROCm"]
fn the_demo_records_replays_and_prints_a_summary() {
    let output = Command::new(example("demo")).env("HIPTAPE", HIPTAPE).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(
        ["as a graph: signal[1000]", "match: ", "exited with status 0"].iter().all(|part| stdout.contains(part)),
        "{stdout}"
    );
}

#[test]
fn the_sample_opens_with_nothing_but_the_binary() {
    let output = Command::new(HIPTAPE).arg("dump").arg(example("sample.hiptape")).env_clear().output().unwrap();
    assert!(
        output.stderr.is_empty() && String::from_utf8_lossy(&output.stdout).contains("hipGraphLaunch("),
        "{output:?}"
    );
}

#[test]
fn a_hip_that_cannot_be_loaded_is_named() {
    let output = Command::new(HIPTAPE)
        .args(["replay", "--hip-library", "/no/such/hip.so"])
        .arg(example("sample.hiptape"))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert!(String::from_utf8_lossy(&output.stdout).contains("cannot load HIP: /no/such/hip.so"), "{output:?}");
}
