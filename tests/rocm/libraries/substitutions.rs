//! Replays on a machine whose MIOpen chooses otherwise.

use super::Miopen;
use crate::experiments::rewritten_with;
use crate::harness::{ANOTHER_GPU, Env, Ran, hiptape, replay};
use hiptape_formats::trace::{Content, Data};

const NO_DIRECT: Env = &[("MIOPEN_DEBUG_CONV_DIRECT", "0"), ("MIOPEN_DEBUG_CONV_DIRECT_NAIVE_CONV_FWD", "0")];

#[test]
#[ignore = "needs ROCm"]
fn a_disabled_algorithm_is_replaced_and_its_workspace_grown() {
    let recording = Miopen::new().record_cases("convolution", &["direct"]);
    let other = Miopen::new();
    let report = other.replay(&recording, &[], NO_DIRECT).is("incomplete");
    let report = report.says("miopenConvolutionForward of f32[1,4,8,8] runs miopenConvolutionFwdAlgoGEMM, since Find gave no miopenConvolutionFwdAlgoDirect");
    assert_eq!(report.says("gets a workspace of 2304 bytes in place of 0").json["first_difference"]["what"], "bytes");
    other.replay(&recording, &["--tolerance", "f32:1e-5"], NO_DIRECT).is("match").says("substitution");
    other.replay(&recording, &["--tolerance", "f32:1e-12"], NO_DIRECT).is("diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn a_solver_that_does_not_apply_is_replaced() {
    let recording = Miopen::new().record_cases("convolution", &["immediate", "solutions"]);
    let report = Miopen::new().replay(&recording, &["--tolerance", "f32:1e-5"], NO_DIRECT).is("match");
    report.says("miopenConvolutionForwardImmediate of f32[4,4,3,3] runs solver").says("miopenRunSolution runs solver");
}

#[test]
#[ignore = "needs ROCm"]
fn a_stripped_trace_replays_at_the_level_that_is_left_or_says_what_it_lacks() {
    let miopen = Miopen::new();
    let recording = miopen.record_cases("convolution", &["direct"]);
    let replay_without = |part: &str| {
        let stripped = recording.folder.path().join(part);
        Ran::of(hiptape().args(["strip", part, "-o"]).args([&stripped, &recording.path])).succeeded();
        replay(&stripped, &[], &miopen.env(&[]))
    };
    assert_eq!(replay_without("--code").is("match").says("stripped of its code").json["level"], "library");
    replay_without("--contents").is("incomplete").says("stripped of its buffer contents");
}

#[test]
#[ignore = "needs ROCm"]
fn code_for_another_gpu_makes_library_the_default_level() {
    let miopen = Miopen::new();
    let recording = miopen.record_cases("convolution", &["direct"]);
    let elsewhere = Miopen::new();
    // Debian's build lacks the sources of that model's kernels in assembly.
    let machine = [ANOTHER_GPU, ("MIOPEN_DEBUG_GCN_ASM_KERNELS", "0"), ("MIOPEN_DEBUG_CONV_IMPLICIT_GEMM", "0")];
    let report = recording.replay(&[], &elsewhere.env(&machine)).is("match").says("the recorded code does not fit");
    assert_eq!(report.says("substitution: kernels are chosen for a").json["level"], "library");
    recording.replay(&["--level", "hip"], &machine).is("incomplete").says("the recorded code is for gfx1100");
    let refused = Ran::of(hiptape().args(["replay", "--level", "library", "--sync"]).arg(&recording.path));
    assert!(refused.status == 2 && refused.stderr.contains("needs --level hip"), "{refused:#?}");
}

#[test]
#[ignore = "needs ROCm"]
fn other_rounding_after_a_find_is_not_blamed_on_the_library() {
    let miopen = Miopen::new();
    let recording = miopen.record_cases("convolution", &["direct"]);
    let with_flipped = |byte: usize, options: &[&str]| {
        let trace = rewritten_with(&recording, |trace, call| {
            call.edit_blocks(|block, out| {
                let Content::ReadBack(data) = block.content else { return out.push(block.address, block.content) };
                let mut bytes = trace.blobs().read(data).unwrap();
                bytes[byte] ^= 1;
                out.push(block.address, Content::ReadBack(Data::inline(&bytes)))
            })
        });
        replay(&trace, options, &miopen.env(&[]))
    };
    with_flipped(0, &["--level", "library"]).is("incomplete").says("another may have run here");
    with_flipped(3, &["--level", "library"]).is("diverged");
    with_flipped(0, &["--level", "library", "--tolerance", "f32:1e-12"]).is("diverged");
    with_flipped(0, &["--level", "hip"]).is("diverged");
}
