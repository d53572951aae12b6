//! Seeded kernels whose results the CPU also computes.

use crate::harness::{build, run};
use std::ops::Range;

fn agrees(target: &str, program: &str, flags: &str, cases: &str, seeds: Range<u32>) {
    // Otherwise the two compilers may round differently, or assume that sums never overflow.
    let program = build(program, &format!("{flags} --offload-arch={target} -ffp-contract=off -fwrapv"));
    let runs = seeds.flat_map(|seed| cases.split(' ').map(move |case| format!("{case} {seed}")));
    let outcomes = runs.map(|arguments| (run(&program, &arguments, &format!("SOFTGPU_TARGET={target}")), arguments));
    let failures: Vec<_> = outcomes
        .filter(|(outcome, _)| !outcome.status.success())
        .map(|(outcome, arguments)| format!("{target}, {arguments}: {}", outcome.stderr))
        .collect();
    assert!(failures.is_empty(), "{}", failures.concat());
}

fn arithmetic(target: &str, level: &str, seeds: Range<u32>) {
    agrees(target, "arithmetic", level, "integers floats math_library packed control_flow", seeds)
}

fn cooperation(target: &str, level: &str, seeds: Range<u32>) {
    match target {
        "gfx1100" => agrees(target, "cooperation", level, "shared_memory atomics lanes buffers matrices", seeds),
        _ => agrees(target, "cooperation", &format!("{level} -DINSTINCT"), "shared_memory atomics", seeds),
    }
}

fn instructions(target: &str, seeds: Range<u32>) {
    // These let the assembly name the halves of registers, and have arguments preloaded.
    const WITH_HALVES: &str = "-O2 -Xclang -target-feature -Xclang +real-true16";
    const PRELOADING: &str = "-O2 -mllvm -amdgpu-kernarg-preload-count=8";
    let flags = format!("{PRELOADING} -D{}", target.to_uppercase());
    match target {
        "gfx1100" => agrees(target, "instructions", WITH_HALVES, "scalar lds integer floating dual_issue", seeds),
        _ => agrees(target, "instinct", &flags, "parts pairs wave64 matrices own loads", seeds),
    }
}

#[test]
#[ignore = "needs ROCm"]
fn optimised_arithmetic() {
    arithmetic("gfx1100", "-O2", 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn unoptimised_arithmetic() {
    arithmetic("gfx1100", "-O0", 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn optimised_cooperation() {
    cooperation("gfx1100", "-O2", 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn unoptimised_cooperation() {
    cooperation("gfx1100", "-O0", 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn single_instructions() {
    ["gfx1100", "gfx90a", "gfx942"].into_iter().for_each(|target| instructions(target, 0..1));
}

#[test]
#[ignore = "needs ROCm"]
fn on_the_instinct_gpus() {
    arithmetic("gfx942", "-O2", 0..1);
    cooperation("gfx90a", "-O0", 0..1);
}

#[test]
#[ignore = "needs ROCm"]
fn full_more_seeds_on_each_model() {
    for target in ["gfx1100", "gfx90a", "gfx942"] {
        for (level, seeds) in [("-O2", 1..20), ("-O0", 1..2)] {
            arithmetic(target, level, seeds.clone());
            cooperation(target, level, seeds);
        }
        instructions(target, 1..20);
    }
}
