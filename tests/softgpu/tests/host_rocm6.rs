//! `tests/with-rocm --rocm 6`. This starts it by itself, so it runs outside any root.

use std::process::Command;

#[test]
#[ignore = "needs ROCm"]
fn full_hip_6_4_runs_on_the_software_gpu() {
    let script = r#"hipcc -O2 -std=c++20 tests/programs/queues.hip -lhiprtc -o "$0" &&
        for case in version graph_across_streams cooperative_launch device_printf; do "$0" $case || exit; done"#;
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../with-rocm"))
        .args(["--rocm", "6", "sh", "-c", script])
        .arg(folder.path().join("queues"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "HIP 6.4\nhello GPU from thread 33: 8.25\n");
}
