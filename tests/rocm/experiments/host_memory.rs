//! Host memory that changed while a kernel ran in the recording, and does not change at replay.

use super::{build, rewritten};
use crate::harness::{Recording, replay};
use crate::tools::export::{exported, gives};
use hiptape_formats::trace::{Content, Data};

fn record(how: &str) -> Recording {
    Recording::of(&[build("host_memory", &[]), how.into()], &[])
}

#[test]
#[ignore = "needs ROCm"]
fn a_kernel_that_fails_to_write_host_memory_never_matches() {
    for how in ["kernel", "table"] {
        let recording = record(how);
        recording.replay(&[], &[]).is("match");
        let idle = rewritten(&recording, "hipMemcpy", |call| {
            call.edit_blocks(|block, out| match block.content {
                Content::Upload(_) => out.push(block.address, Content::Upload(Data::inline(&[0; 256]))),
                content => out.push(block.address, content),
            })
        });
        replay(&idle, &[], &[]).is("incomplete").says("or the kernel did nothing here");
        gives(&exported(&idle, &[]), 3, "or the kernel did nothing here");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn bytes_that_a_kernel_could_have_written_are_the_cpus_only_on_request() {
    let recording = record("cpu");
    recording.replay(&[], &[]).is("incomplete").says("--ignore-unwritten takes it as the CPU's");
    recording.replay(&["--ignore-unwritten"], &[]).is("match").says("taken as the CPU's input");
}

#[test]
#[ignore = "needs ROCm"]
fn bytes_that_the_only_kernel_waits_for_are_the_cpus() {
    record("flag").replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_flag_that_the_cpu_polled_and_reset_blames_no_kernel() {
    record("lowered").replay(&[], &[]).is("incomplete").says("polled it and reset it");
}
