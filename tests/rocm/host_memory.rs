//! Host memory that is too large, or in too many pieces, to compare at each launch. benches/ has the times.

use crate::build::compile;
use crate::harness::{Recording, Report, assert_contains, replay};
use crate::mutate::{Mutation, mutate};
use hiptape_formats::trace::{Content, Trace, Unseen};

const MISSED: &str = "they may have missed a change of the CPU's";

fn record(case: &str) -> Recording {
    let program = compile("hipcc", "tests/programs/replay/large_host_memory.hip", &["-std=c++20"]);
    let recording = Recording::of(&[program.as_os_str(), case.as_ref()], &[]);
    assert_eq!(recording.ran.status, 0, "{case}: {:#?}", recording.ran);
    recording
}

pub fn replay_mutated(recording: &Recording, mutation: Mutation) -> Report {
    let path = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &path, mutation));
    replay(&path, &[], &[])
}

fn has_skipped_a_launch(recording: &Recording) -> bool {
    let mut is_found = false;
    let visited = Trace::open(&recording.path).unwrap().for_each_call(|call| {
        is_found |= call.inputs.iter().any(|block| block.content == Content::Unseen(Unseen::ByLaunch));
        Ok(())
    });
    visited.map(|()| is_found).unwrap()
}

/// One test for each case, which says whether some launch got less than a whole comparison.
macro_rules! matching {
    ($($name:ident: $case:literal, $skips:literal;)*) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $name() {
            let recording = record($case);
            recording.replay(&[], &[]).is("match");
            assert_eq!(has_skipped_a_launch(&recording), $skips);
        }
    )*};
}

matching! {
    double_buffering_in_one_allocation_matches: "halves", false;
    double_buffering_in_two_allocations_matches: "two buffers", false;
    a_ring_whose_slots_are_handed_matches: "ring by slot", true;
    a_ring_that_kernels_index_matches: "ring by index", true;
    copies_far_into_the_memory_match: "copies", false;
    what_a_host_function_fills_matches: "host function", false;
    many_buffers_that_are_handed_match: "many", false;
    many_buffers_in_a_table_match: "many in a table", true;
    an_address_that_a_kernel_has_kept_matches: "kept address", false;
    a_launch_that_reaches_none_still_orders_streams: "null stream", false;
}

#[test]
#[ignore = "needs ROCm"]
fn a_change_of_the_cpus_that_is_found_late_blames_no_kernel() {
    for case in ["late input", "late in place", "many in a table, late"] {
        record(case).replay(&[], &[]).is("incomplete").says(MISSED);
    }
    for case in ["kept address, late", "kept address, handed again", "kept address, no exit"] {
        record(case).replay(&[], &[]).is("incomplete").says("an earlier kernel may have kept its address");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn results_that_are_found_late_are_checked_and_blame_no_kernel() {
    let recording = record("deep results");
    assert!(recording.replay(&[], &[]).is("match").json["checked_bytes"].as_u64().unwrap() >= 127);
    replay_mutated(&recording, Mutation::ChangeFirstUpload).is("incomplete").says(MISSED);
}

#[test]
#[ignore = "needs ROCm"]
fn results_near_the_pointer_still_diverge() {
    let recording = record("near results");
    assert!(has_skipped_a_launch(&recording));
    replay_mutated(&recording, Mutation::ChangeFirstUpload).is("diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn full_record_says_when_comparing_takes_most_of_the_time() {
    assert_contains(&record("waits often").ran.stderr, "takes over half of the program's time; record with --light");
}
