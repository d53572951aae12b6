use crate::harness::{build, cases, run};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

fn program() -> PathBuf {
    build("memory", "-O2")
}

fn printed(case: &str, settings: &str) -> String {
    run(program(), case, settings).success().stdout
}

cases! { program() =>
    copies_of_every_size,
    fills_stop_at_their_ends,
    pitched_copies,
    host_memory_reaches_kernels,
    pinned_twice_at_one_address,
    stream_ordered,
    globals,
    layout,
    filled_and_described,
    peers "SOFTGPU_DEVICES=2",
    shared_between_processes,
    shared_by_descriptor,
}

#[test]
#[ignore = "needs ROCm"]
fn the_cpu_cannot_touch_device_memory() {
    for case in ["cpu_reads_device_memory", "cpu_writes_mapped_memory", "cpu_reads_a_device_global"] {
        assert_eq!(run(program(), case, "").status.signal(), Some(libc::SIGSEGV), "{case}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_large_bar_lets_the_cpu_reach_device_memory() {
    assert_eq!(printed("large_bar", ""), "small\n");
    assert_eq!(printed("large_bar", "SOFTGPU_LARGE_BAR=1"), "large\n");
    for case in ["copies_of_every_size", "new_memory", "capacity", "shared_between_processes", "shared_by_descriptor"] {
        printed(case, "SOFTGPU_LARGE_BAR=1");
    }
    // A mapping has only the access that it was given.
    assert_eq!(run(program(), "cpu_writes_mapped_memory", "SOFTGPU_LARGE_BAR=1").status.signal(), Some(libc::SIGSEGV));
}

#[test]
#[ignore = "needs ROCm"]
fn addresses_and_garbage_differ_even_without_aslr() {
    let arguments = format!("--addr-no-randomize {} new_memory", program().display());
    let runs = [(); 3].map(|()| run("setarch", &arguments, "").success().stdout);
    for column in 0..2 {
        let [a, b, c] = runs.each_ref().map(|line| line.split(' ').nth(column).unwrap());
        assert!(a != b || b != c, "{runs:?}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn virtual_memory_follows_its_switches() {
    assert_eq!(printed("virtual_memory", ""), "at the hint\n");
    assert_eq!(printed("virtual_memory", "SOFTGPU_ADDRESS_HINTS=0"), "elsewhere\n");
    assert_eq!(printed("virtual_memory", "SOFTGPU_VIRTUAL_MEMORY=0"), "unsupported\n");
    // HIP builds its default pool on virtual memory, unless it is told not to.
    printed("stream_ordered", "SOFTGPU_VIRTUAL_MEMORY=0 DEBUG_HIP_MEM_POOL_VMHEAP=0");
}

#[test]
#[ignore = "needs ROCm"]
fn registered_memory_can_move() {
    assert_eq!(printed("registered", ""), "same address\n");
    assert_eq!(printed("registered", "SOFTGPU_MOVE_REGISTERED=1"), "another address\n");
    printed("copies_of_every_size", "SOFTGPU_MOVE_REGISTERED=1");
}

#[test]
#[ignore = "needs ROCm"]
fn memory_runs_out() {
    assert_eq!(printed("capacity", ""), "24576 MiB\n");
    assert_eq!(printed("capacity", "SOFTGPU_MEMORY_MB=256"), "256 MiB\n");
}

#[test]
#[ignore = "needs ROCm"]
fn access_without_permission_faults() {
    run(program(), "read_only_mapping_faults", "").survived_or_aborted("write to a read-only page");
    run(program(), "peer_without_access_faults", "SOFTGPU_DEVICES=2").survived_or_aborted("page not present");
}
