use crate::harness::{build, cases, run};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

/// It holds an unknown instruction on purpose.
const UNCHECKED: &str = "SOFTGPU_CHECK_DECODER=0";

fn program() -> PathBuf {
    build("faults", "-O2")
}

fn with_unknown_instruction() -> PathBuf {
    build("faults", "-O2 -DUNKNOWN_INSTRUCTION")
}

#[track_caller]
fn aborts(program: PathBuf, case: &str, settings: &str, message: &str) {
    let outcome = run(program, case, settings);
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT), "{}", outcome.stderr);
    assert!(outcome.stderr.contains(message), "{}", outcome.stderr);
}

cases! { program() => null, pageable, freed, freed_pinned, unregistered, only_past_the_block, trap }

#[test]
#[ignore = "needs ROCm"]
fn a_failed_assert_prints_and_traps() {
    let outcome = run(program(), "failed_assert", "").success();
    assert!(outcome.stderr.contains("assertion `threadIdx.x < limit' failed"), "{}", outcome.stderr);
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_can_abort_the_process() {
    let message = "Memory access fault by GPU node-1 on address 0x0";
    aborts(program(), "null", "SOFTGPU_ABORT_ON_FAULT=1", message);
    aborts(program(), "null", "HIP_SKIP_ABORT_ON_GPU_ERROR=0", message);
    aborts(program(), "trap", "SOFTGPU_ABORT_ON_FAULT=1", "a kernel trapped");
}

#[test]
#[ignore = "needs ROCm"]
fn an_unknown_instruction_is_named() {
    let message = "unknown instruction: `exp mrt0 off, off, off, off` [f8000000, 00000000] at _Z4drawv+";
    aborts(with_unknown_instruction(), "unknown_instruction", UNCHECKED, message);
}

#[test]
#[ignore = "needs ROCm"]
fn the_decoder_check_finds_an_instruction_that_never_runs() {
    aborts(with_unknown_instruction(), "trap", "", "the decoder disagrees with LLVM on\n`exp mrt0");
}
