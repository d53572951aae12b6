//! A replay does no work for memory that nothing touches, and waits no longer than the program did.

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Ran, Recording, hiptape};

fn record(source: &str, arguments: [&str; 2]) -> Recording {
    let program = compile("hipcc", source, &[&format!("--offload-arch={}", *NATIVE_TARGET)]);
    Recording::of(&[&[program.to_str().unwrap()][..], &arguments].concat(), &[])
}

fn large(arguments: [&str; 2]) -> Recording {
    record("tests/programs/replay/large.hip", arguments)
}

#[test]
#[ignore = "needs ROCm"]
fn memory_that_nothing_touches_is_not_filled() {
    let [small, large] = ["64", "2048"].map(|mib| {
        let ran = Ran::of(hiptape().arg("replay").arg(&large([mib, "near"]).path).env("SOFTGPU_LOG", "1")).succeeded();
        let counts = ran.stderr.lines().filter_map(|line| line.split_once(" ran ")?.1.split_once(" instructions"));
        counts.map(|(count, _)| count.parse::<u64>().unwrap()).sum::<u64>()
    });
    assert!(small > 0 && large < 2 * small, "{small} and {large} instructions");
}

#[test]
#[ignore = "needs ROCm"]
fn memory_that_no_call_names_is_there_and_filled_once_a_kernel_touches_it() {
    large(["48", "far"]).replay(&[], &[]).is("match");
    large(["48", "unwritten"]).replay(&[], &[]).is("diverged").says("depends on memory that nothing wrote");
}

#[test]
#[ignore = "needs ROCm"]
fn a_flag_that_no_kernel_can_write_is_set_without_a_long_wait() {
    let report = record("benches/programs/replayed.hip", ["spins", "10"]).replay(&[], &[]).is("match");
    assert!(!report.text.contains("the replay waited"), "{}", report.text);
}
