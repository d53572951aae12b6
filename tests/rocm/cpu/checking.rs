//! Each mistake inside a kernel is found where it is, and its correct twin is left alone.

use super::{MODELS, check, record};
use crate::harness::{Ran, assert_contains, checkout, hiptape};
use serde_json::{Value, json};

/// A name, its kind of error, and what its message says.
const MISTAKES: [(&str, &str, &str); 16] = [
    ("overrun", "out-of-bounds", "writes 4 bytes at offset 400 of dev1, which has 400 bytes."),
    ("gather", "out-of-bounds", "reads 4 bytes at offset 256 of dev"),
    (
        "neighbour",
        "out-of-bounds",
        "of tensor1 (i32[128]), which has 512 bytes. That is offset 0 of tensor2 (i32[64]).",
    ),
    ("wrapped", "out-of-bounds", "A 32-bit index has wrapped: with 64 bits it would be offset 2147483648 of dev1."),
    ("small_shared", "out-of-bounds", "at offset 252 of shared memory, and the launch has 252 bytes."),
    ("dangling", "use-after-free", "reads 4 bytes at offset 0 of dev2, which had been freed."),
    ("evicted", "use-after-free", "of tensor1 (i32[64]), which had been freed. The bytes now belong to tensor3"),
    (
        "unwritten",
        "unwritten-read",
        "of dev1, which nothing has written. Results that depend on them were read back at",
    ),
    ("stale", "unwritten-read", "of tensor2 (i32[64]), which nothing has written since tensor1 (i32[64]) had"),
    ("no_barrier", "shared-race", "with no barrier between."),
    ("only_volatile", "shared-race", "with no barrier between."),
    ("lost_update", "kernel-race", "at offset 0 of dev1, and another workgroup"),
    ("two_barriers", "barrier", "has a wave at one barrier, and another at a different one"),
    ("one_workspace", "stream-race", "256 bytes at offset 0 of dev2, and kernel mix (#_) writes them."),
    ("endless", "hang", "waits for ever for the word at offset 12 of dev1, which holds 0x0"),
    ("assertion", "gpu-fault", "traps, as after a failed assert."),
];

fn marked_line(name: &str) -> Option<usize> {
    let source = std::fs::read_to_string(checkout().join("tests/programs/cpu/kernels.hip")).unwrap();
    source.lines().position(|line| line.ends_with(&format!("// {name}"))).map(|index| index + 1)
}

fn first_finding(name: &str, model: &str, options: &[&str]) -> Value {
    let (_, kind, words) = MISTAKES.into_iter().find(|(own, ..)| *own == name).unwrap();
    let (findings, _) = check(&record("kernels", &[name], model, &[]).path, options);
    findings.are(&[kind], &[]).says(kind, &[words]).clone()
}

fn finds_each_mistake(model: &str) {
    let failed = MISTAKES.map(|(name, ..)| name).into_iter().filter(|&name| {
        let test = || {
            let finding = first_finding(name, model, &[]);
            if let Some(line) = marked_line(name) {
                assert_eq!(finding["line"], line, "{finding}");
                assert!(finding["file"].as_str().unwrap().ends_with("kernels.hip"), "{finding}");
            }
            let (findings, summary) = check(&record("kernels", &[name, "fixed"], model, &[]).path, &[]);
            findings.are(&[], &[]);
            assert!(!summary.contains("Not all") && !summary.contains("not all the GPU's"), "{summary}");
        };
        std::panic::catch_unwind(test).is_err()
    });
    assert_eq!(failed.collect::<Vec<_>>(), [""; 0]);
    check(&record("kernels", &["habits"], model, &[]).path, &[]).0.are(&[], &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn each_mistake_is_found_and_its_twin_is_not_blamed() {
    finds_each_mistake("gfx942");
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_mistake_is_found_on_the_other_models() {
    MODELS[..2].iter().for_each(|model| finds_each_mistake(model));
}

#[test]
#[ignore = "needs ROCm"]
fn a_finding_has_its_thread_its_callers_and_its_count() {
    let finding = first_finding("overrun", "gfx942", &[]);
    assert_eq!(finding["kernel"], "spread(int*, int)");
    assert_eq!([&finding["workgroup"], &finding["thread"]], [&json!([1, 0, 0]), &json!([36, 0, 0])]);
    assert_eq!(finding["count"], 2 * 3);
    let details = finding["details"].to_string();
    ["global_store_dword", "in put", "inlined at", "in spread"].iter().for_each(|part| assert_contains(&details, part));
    let roles: Vec<_> = finding["calls"].as_array().unwrap().iter().map(|call| &call["role"]).collect();
    assert_eq!(roles, ["launched by", "allocated by"]);
    assert_contains(finding["calls"][0]["where"].as_str().unwrap(), "kernels.hip:");
}

#[test]
#[ignore = "needs ROCm"]
fn only_checks_one_launch() {
    let recording = record("kernels", &["overrun"], "gfx942", &[]);
    let calls = recording.calls();
    let seq_of = |name: &str| calls.iter().rfind(|call| call["name"] == name).unwrap()["seq"].to_string();
    let (findings, summary) = check(&recording.path, &["--only", &seq_of("hipLaunchKernel")]);
    assert_eq!(findings.says("out-of-bounds", &[])["count"], 2);
    assert_contains(&summary, "in 1 launch.");
    let ran = Ran::of(hiptape().args(["check", "--only", &seq_of("hipMalloc")]).arg(&recording.path));
    assert!(ran.status == 2 && ran.stderr.contains("runs no kernel"), "{ran:#?}");
}

#[test]
#[ignore = "needs ROCm"]
fn memory_follows_the_bytes_that_are_touched() {
    let recording = record("kernels", &["huge"], "gfx942", &[("SOFTGPU_MEMORY_MB", "262144")]);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    let script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); \
                  print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let mut command = std::process::Command::new("python3");
    let ran =
        Ran::of(command.args(["-c", script, env!("CARGO_BIN_EXE_hiptape"), "check"]).arg(&recording.path)).succeeded();
    assert_contains(&ran.stdout, "agree with the GPU's in 256 bytes");
    assert!(ran.stdout.lines().last().unwrap().parse::<u64>().unwrap() < 1 << 20, "{}", ran.stdout);
}
