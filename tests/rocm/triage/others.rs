//! The buggy programs of the other tests, which must each get their cause, and the correct ones, which must get none.

use super::{Triaged, for_each};
use crate::build::{NATIVE_TARGET, compile};
use crate::doctor::buggy_program;
use crate::frameworks::VARIABLES;
use crate::harness::{Recording, checkout};
use crate::programs::{NAMES, Program};
use std::path::{Path, PathBuf};

fn triage(program: &Path, arguments: &[&str]) -> Triaged {
    Triaged::of(&Recording::of(&[&[program.to_str().unwrap()], arguments].concat(), &[]))
}

fn build(source: &str, flags: &[&str]) -> PathBuf {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    compile("hipcc", &format!("tests/programs/{source}.hip"), &[&[target.as_str()], flags].concat())
}

/// Each line of the table is a kind, and the cases whose cause is of it. `none` has those with no mistake, and
/// `suspect` those whose trace cannot prove theirs.
#[track_caller]
fn assert_causes(table: &str, triage: impl Fn(&str) -> Triaged) {
    let rows = table.lines().filter_map(|line| line.trim().split_once(": "));
    let cases = rows.flat_map(|(kind, cases)| cases.split(' ').map(move |case| (case, kind)));
    for_each(cases, |&(case, kind)| match (triage(case), kind) {
        (triaged, "none") => assert_ne!(triaged.ran.status, 1, "{}", triaged.ran.stderr),
        (triaged, "suspect") => {
            assert!(triaged.ran.status != 1 && !triaged.findings.is_empty(), "{}", triaged.ran.stderr)
        }
        (triaged, kind) => _ = triaged.names(kind),
    });
}

#[test]
#[ignore = "needs ROCm"]
fn a_deadlock_is_blamed_on_the_call_that_should_not_block() {
    let program = buggy_program("hazards", &[]);

    triage(&program, &["behind-a-wait"]).names("hang").says("Cause       hang: hip").says("should not block");
}

#[test]
#[ignore = "needs ROCm"]
fn a_flag_that_the_cpu_polled_between_two_streams_is_no_cause() {
    assert_causes("none: polled-between-streams", |case| triage(&buggy_program("hazards", &[]), &[case]));
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_mistake_in_the_calls_is_named() {
    let table = "
        out-of-bounds: overrun null
        gpu-fault: trap
        use-after-free: kernel-after-free struct-after-free memset-after-free copy-after-free kernel-after-async-free
        use-after-free: graph-after-free graph-after-reuse
        double-free: double-free
        destroyed-handle: destroyed-stream launch-in-destroyed-stream event-destroyed-twice
        out-of-bounds-copy: copy-too-long variable-too-short
        capture-broken: wait-in-capture unjoined-capture
        stale-error: stale-error
        stream-race: memset-in-wrong-stream copies-race graph-lacks-edge
        suspect: graph-needs-overlap
        unwritten-read: beta-is-zero
        hang: endless-kernel endless-polling
        out-of-memory: out-of-memory
        none: dead-pointer-in-struct end-pointer graph-updated leak cleared-error memset-with-event copies-side-by-side
        none: copies-in-blocking-streams copies-with-a-host-function-between graph-has-edge smaller-retry";
    let program = buggy_program("mistakes", &[]);
    assert_causes(table, |case| triage(&program, &[case]));
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_hazard_is_named_and_its_twin_is_not() {
    let table = "
        stream-race: two-writers reader-of-a-c-name pointers-in-a-struct const-cast-away writer-after-a-copy
        stream-race: writer-long-before same-offset branches-of-a-graph
        host-race: frame-gone frame-covered
        suspect: staging-refilled large-staging-refilled staging-of-a-graph input-of-a-kernel cleared-before-the-wait
        host-pointer: vector-as-argument stack-in-a-struct
        bad-launch: block-too-large grid-too-large empty-grid beyond-launch-bounds too-much-shared-memory
        bad-launch: too-many-to-cooperate refusal-unseen
        out-of-bounds: index-wraps negative-as-unsigned null-among-several
        fork: fork-after-start
        during-exit: thread-outlives-main
        crash: crash-in-a-call
        none: sound-sharing polled-between-streams sound-host-memory tries-smaller-blocks";
    let program = buggy_program("hazards", &[]);
    assert_causes(table, |case| {
        let twin = triage(&program, &[case, "fixed"]);
        assert_eq!(twin.ran.status, 0, "{}", twin.ran.stderr);
        triage(&program, &[case])
    });
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_mistake_inside_a_kernel_is_named_and_its_twin_is_not() {
    let table = "
        out-of-bounds: overrun gather neighbour wrapped small_shared
        use-after-free: dangling evicted
        unwritten-read: unwritten stale
        shared-race: no_barrier
        kernel-race: lost_update
        barrier: two_barriers
        stream-race: one_workspace
        hang: endless
        gpu-fault: assertion";
    let program = build("cpu/kernels", &["-gline-tables-only"]);
    assert_causes(table, |case| {
        triage(&program, &[case, "fixed"]).gives(0, "");
        triage(&program, &[case])
    });
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_bug_of_the_experiments_and_the_pools_is_named() {
    let table = "
        out-of-bounds: fault fault-in-a-graph overrun managed
        nan: nan nan-in-a-graph
        unwritten-read: beta
        hang: hang
        suspect: clock
        none: none";
    let program = build("experiments/bugs", &[]);
    assert_causes(table, |case| triage(&program, &[case]));
    let table = "
        use-after-free: freed-kernel freed-copy freed-table graph-input
        out-of-bounds-copy: long-copy long-fill
        out-of-bounds: long-store
        none: race last-store pointer-table freed-neighbour";
    let program = build("tensors/pool", &["-Xarch_host", "-g"]);
    assert_causes(table, |case| triage(&program, &[case]));
}

#[test]
#[ignore = "needs ROCm"]
fn full_only_the_programs_with_a_mistake_get_a_cause() {
    let causes = [
        ("device_assert", "gpu-fault"),
        ("failed_calls", "out-of-bounds-copy"),
        ("failed_launch", "bad-launch"),
        ("gpu_fault", "use-after-free"),
        ("hang", "hang"),
        ("wrong_architecture", "wrong-architecture"),
    ];
    for_each(NAMES, |name| {
        let program = Program::named(name);
        let triaged = Triaged::with(&program.record(&[]).path, &[], &program.env());
        match causes.iter().find(|(own, _)| own == *name) {
            Some((_, kind)) => _ = triaged.names(kind),
            None => assert_ne!(triaged.ran.status, 1, "{}", triaged.ran.stderr),
        }
    });
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_mistake_in_cupy_is_named_at_its_line() {
    let triage = |script: &str, variant: &str| {
        let path = checkout().join(script);
        let command = ["python3", "-B", path.to_str().unwrap(), variant];
        Triaged::with(&Recording::with_options(&["--tensors"], &command, &VARIABLES).path, &[], &VARIABLES)
    };
    let (training, pools) = ("tests/programs/frameworks/in_cupy.py", "tests/programs/tensors/in_cupy.py");
    triage(training, "nan").names("nan").says("in_cupy.py:22").says("cupy_sqrt");
    triage(training, "fault").names("out-of-bounds").says("kernel pick");
    triage(training, "exception").gives(3, "");
    triage(pools, "stale").names("use-after-free").at(pools, "used");
}
