use crate::harness::{build, cases, run};
use std::path::PathBuf;

fn program() -> PathBuf {
    build("queues", "-O2 -lhiprtc")
}

fn printed(case: &str, settings: &str) -> String {
    run(program(), case, settings).success().stdout
}

cases! { program() =>
    three_dimensions,
    more_launches_than_the_ring_holds,
    callbacks_run_in_order,
    graph_across_streams,
    module_compiled_at_run_time,
    clocks_agree,
    a_spinning_kernel_holds_only_its_queue,
    cooperative_launch,
    device_malloc,
    stream_waits_for_a_value,
}

#[test]
#[ignore = "needs ROCm"]
fn the_machine_follows_its_switches() {
    assert_eq!(printed("properties", ""), "1 x gfx1100, wave32, 48 processors\n");
    let settings = "SOFTGPU_DEVICES=3 SOFTGPU_COMPUTE_UNITS=4";
    assert_eq!(printed("properties", settings), "3 x gfx1100, wave32, 2 processors\n");
}

#[test]
#[ignore = "needs ROCm"]
fn a_bad_switch_is_refused() {
    run(program(), "properties", "SOFTGPU_DEVICES=many")
        .aborted("SOFTGPU_DEVICES is \"many\", not a number from 0 to 8");
}

#[test]
#[ignore = "needs ROCm"]
fn a_delayed_queue_exposes_a_missing_wait() {
    let delayed = "SOFTGPU_DELAY_QUEUE=0 SOFTGPU_DELAY_MS=1500";
    assert_eq!(printed("with_a_wait", delayed), "42\n");
    assert_eq!(printed("without_a_wait", delayed), "0\n");
}

#[test]
#[ignore = "needs ROCm"]
fn kernels_can_complete_without_running() {
    assert_eq!(printed("with_a_wait", ""), "42\n");
    assert_eq!(printed("with_a_wait", "SOFTGPU_EXECUTE=0"), "0\n");
    // Only the callback multiplies, and the queue goes on after it.
    let outcome = run(program(), "callbacks_run_in_order", "SOFTGPU_EXECUTE=0");
    assert!(outcome.stderr.contains("expected *value == 34"), "{}", outcome.stderr);
}

#[test]
#[ignore = "needs ROCm"]
fn device_printf() {
    assert_eq!(printed("device_printf", ""), "hello GPU from thread 33: 8.25\n");
}
