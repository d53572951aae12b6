//! Seeded kernels whose results the CPU also computes.

use crate::harness::{build, run};

fn agrees(program: &str, flags: &str, cases: &str, seeds: std::ops::Range<u32>) {
    // Otherwise the two compilers may round differently, or assume that sums never overflow.
    let program = build(program, &format!("{flags} -ffp-contract=off -fwrapv"));
    let runs = seeds.flat_map(|seed| cases.split(' ').map(move |case| format!("{case} {seed}")));
    let outcomes = runs.map(|arguments| (run(&program, &arguments, ""), arguments));
    let failures: Vec<_> = outcomes
        .filter(|(outcome, _)| !outcome.status.success())
        .map(|(outcome, arguments)| format!("{arguments}: {}", outcome.stderr))
        .collect();
    assert!(failures.is_empty(), "{}", failures.concat());
}

const ARITHMETIC: &str = "integers floats math_library packed control_flow";
const COOPERATION: &str = "shared_memory atomics lanes buffers matrices";
const INSTRUCTIONS: &str = "scalar lds integer floating dual_issue";
/// Lets the assembly name the halves of registers.
const WITH_HALVES: &str = "-O2 -Xclang -target-feature -Xclang +real-true16";

#[test]
#[ignore = "needs ROCm"]
fn optimised_arithmetic() {
    agrees("arithmetic", "-O2", ARITHMETIC, 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn unoptimised_arithmetic() {
    agrees("arithmetic", "-O0", ARITHMETIC, 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn optimised_cooperation() {
    agrees("cooperation", "-O2", COOPERATION, 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn unoptimised_cooperation() {
    agrees("cooperation", "-O0", COOPERATION, 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn single_instructions() {
    agrees("instructions", WITH_HALVES, INSTRUCTIONS, 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn full_more_seeds() {
    agrees("arithmetic", "-O2", ARITHMETIC, 1..20);
    agrees("cooperation", "-O2", COOPERATION, 1..20);
    agrees("instructions", WITH_HALVES, INSTRUCTIONS, 1..20);
}
