use crate::harness::{build, run};
use std::path::PathBuf;

const FAULT: &str = "Memory access fault by GPU node-1 on address 0x";

fn program() -> PathBuf {
    build("faults", "-O2")
}

fn with_unknown_instruction() -> PathBuf {
    build("faults", "-O2 -DUNKNOWN_INSTRUCTION")
}

#[test]
#[ignore = "needs ROCm"]
fn memory_that_is_not_mapped_faults() {
    for case in ["null", "pageable", "freed", "freed_pinned", "unregistered", "only_past_the_block"] {
        run(program(), case, "").survived_or_aborted(FAULT);
    }
    run(program(), "past_scratch_memory", "").survived_or_aborted("APERTURE_VIOLATION");
}

#[test]
#[ignore = "needs ROCm"]
fn traps_and_failed_asserts_reach_the_program() {
    run(program(), "trap", "").survived_or_aborted("EXCEPTION");
    let stderr = run(program(), "failed_assert", "").survived_or_aborted("EXCEPTION").stderr;
    assert!(stderr.contains("assertion `threadIdx.x < limit' failed"), "{stderr}");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_can_abort_the_process() {
    run(program(), "null", "SOFTGPU_ABORT_ON_FAULT=1").aborted(FAULT);
    run(program(), "null", "HIP_SKIP_ABORT_ON_GPU_ERROR=0").aborted(FAULT);
    run(program(), "trap", "SOFTGPU_ABORT_ON_FAULT=1").aborted("a kernel trapped");
}

#[test]
#[ignore = "needs ROCm"]
fn an_unknown_instruction_is_named() {
    run(with_unknown_instruction(), "unknown_instruction", "SOFTGPU_CHECK_DECODER=0")
        .aborted("an instruction is not modelled: exp [f8000000, 00000000] at _Z4drawv+");
}

#[test]
#[ignore = "needs ROCm"]
fn the_decoder_check_finds_an_instruction_that_never_runs() {
    run(with_unknown_instruction(), "trap", "").aborted("the decoder disagrees with LLVM on\n`exp mrt0");
}
