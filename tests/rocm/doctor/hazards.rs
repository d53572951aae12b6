//! The cases of tests/programs/bugs/hazards.hip, each with its mistake and without.

use super::{Findings, assert_line_of, buggy_program};
use crate::harness::Recording;

fn examine_with(options: &[&str], args: &[&str]) -> Findings {
    let program = buggy_program("hazards", &[]);
    let env: &[_] = if args[0].ends_with("another-device") { &[("SOFTGPU_DEVICES", "2")] } else { &[] };
    let recording = Recording::with_options(options, &[&[program.to_str().unwrap()], args].concat(), env);
    Findings::of(&recording.path, &["--hang-after", "300ms"]).without_notes_on_speed()
}

fn examine(case: &str) -> Findings {
    examine_with(&[], &[case])
}

#[track_caller]
fn assert_silent(findings: Findings) {
    assert!(findings.0.iter().all(|finding| finding["kind"] == "leak"), "{}", findings.text());
}

/// Each line is a case, the severity and the kind of its first finding, and what that says.
macro_rules! cases {
    ($($name:ident: $severity:ident $kind:literal $($part:literal)*;)*) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $name() {
            let case = stringify!($name).replace('_', "-");
            let findings = examine(&case);
            let first = findings.says($kind, &[$($part),*]);
            assert!(*first == findings.0[0] && first["severity"] == stringify!($severity), "{}", findings.text());
            assert_silent(examine_with(&[], &[&case, "fixed"]));
        }
    )*};
}

cases! {
    two_writers: warning "stream-race" "produce (#_) in stream 1 writes dev1 through argument 1, and kernel produce (#_) in stream 2 writes";
    reader_of_a_c_name: warning "stream-race" "consume (#_) in stream 2 reads dev1 through argument 1";
    pointers_in_a_struct: warning "stream-race" "writes dev2 through byte 16 of argument 1" "reads dev2 through byte 8";
    const_cast_away: warning "stream-race" "cast_away (#_) in stream 1 writes dev1" "in stream 2 reads 256 B at dev1";
    writer_after_a_copy: warning "stream-race" "hipMemcpyAsync (#_) in stream 1 reads 256 B at dev1, and kernel produce";
    writer_long_before: warning "stream-race" "writes dev1 through";
    same_offset: warning "stream-race" "kernel produce_part";
    branches_of_a_graph: warning "stream-race" "writes dev1 through argument 1. No edge orders the two nodes";
    staging_refilled: warning "host-race" "hipMemcpyAsync (#_) in stream 1 reads 256 B at pinned1, and the CPU changed pinned1";
    large_staging_refilled: warning "host-race" "reads 1 MiB at pinned1";
    staging_of_a_graph: warning "host-race" "of hipGraphLaunch (#_) in stream 1 reads 256 B at pinned1";
    input_of_a_kernel: warning "host-race" "kernel consume (#_) in stream 1 reads pinned1 through argument 1";
    input_of_a_node: warning "host-race" "of hipGraphLaunch (#_) in stream 1 reads pinned1 through argument 1";
    cleared_before_the_wait: warning "host-race" "the CPU changed pinned1+128";
    read_back_overwritten: note "host-race" "reads 256 B back into pinned1" "overwrites that";
    frame_gone: error "host-race" "hipMemcpyAsync (#_) copies 256 B from the stack" "has returned";
    frame_covered: error "host-race" "from the stack";
    vector_as_argument: error "host-pointer" "kernel mix (#_)" "as argument 2 (int const*). That is pageable host memory";
    stack_in_a_struct: error "host-pointer" "at byte 16 of argument 1 (View)";
    block_too_large: error "bad-launch" "64 x 32 = 2048 threads per block, and the GPU's limit is 1024";
    grid_too_large: error "bad-launch" "67108864 blocks x 64 = 4294967296 threads in y, and HIP's limit is 4294967295";
    empty_grid: error "bad-launch" "0 blocks in x";
    beyond_launch_bounds: error "bad-launch" "256 threads per block, and the kernel was compiled for at most 128";
    too_much_shared_memory: error "bad-launch" "262144 bytes of shared memory, and the GPU's limit is 65536";
    too_many_to_cooperate: error "bad-launch" "1048576 blocks that all run at once, and the GPU holds at most";
    refusal_unseen: error "bad-launch" "no call shows that the program noticed";
    stream_of_another_device: error "wrong-device" "was given stream1 of device 0, but the thread's device was 1";
    event_of_another_device: error "wrong-device" "was given event1 of device 0, and stream1 of device 1";
    step_outside_the_capture: warning "outside-capture" "kernel mix (#_) in stream 2 ran once" "writes dev2";
    index_wraps: error "gpu-fault" "exactly 4 x 4 GiB below a valid place, 8.00 GiB into dev1" "In flight: kernel write_row";
    negative_as_unsigned: error "gpu-fault" "exactly 4 GiB above" "taken as unsigned";
    null_among_several: error "gpu-fault" "In flight: kernel consume (#_) in stream 1 (handed a null pointer as argument 2)";
    fork_after_start: error "fork" "was forked after its parent";
    thread_outlives_main: error "during-exit" "on thread 2" "after thread 1 had begun to exit";
    crash_in_a_call: error "crash" "hipGetDeviceCount (#_) on thread 1" "killed by SIGSEGV inside it";
    behind_a_wait: error "hang" "on thread 2" "should not block" "for which thread 1 waits in hipStreamSynchronize";
}

#[test]
#[ignore = "needs ROCm"]
fn programs_that_share_memory_soundly_are_left_alone() {
    for case in ["sound-sharing", "polled-between-streams", "sound-host-memory", "written-during-a-wait"] {
        assert_silent(examine(case));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_launch_that_is_tried_until_it_fits_is_a_note() {
    examine("tries-smaller-blocks").are(&[], &[]).says("bad-launch", &["The program saw that"]);
}

#[test]
#[ignore = "needs ROCm"]
fn findings_lead_to_the_lines() {
    for (case, kind, role, comment) in [
        ("two-writers", "stream-race", "second", "the writer"),
        ("staging-refilled", "host-race", "first", "the upload"),
        ("frame-gone", "host-race", "node set by", "the upload"),
        ("vector-as-argument", "host-pointer", "launched by", "the host's pointer"),
        ("block-too-large", "bad-launch", "launched by", "the refused launch"),
    ] {
        assert_line_of("hazards.hip", examine(case).says(kind, &[]), role, comment);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn without_the_code_a_signature_suggests_writes_but_rules_none_out() {
    let light = |case| examine_with(&["--light"], &[case]);
    light("two-writers").are(&[], &["stream-race"]).says("stream-race", &["goes by the signature"]);
    light("same-offset").are(&[], &["stream-race"]);
    assert_silent(examine_with(&["--light"], &["same-offset", "fixed"]));
}
