//! What operands tell the doctor and the search for NaNs.

use super::record;
use crate::doctor::{Findings, buggy_program};
use crate::harness::assert_contains;
use crate::libraries::Miopen;

const KIND: &str = "operand-too-small";

#[test]
#[ignore = "needs ROCm"]
fn an_operand_that_is_one_number_short_is_found() {
    let recording = record(&["short", "lt-short"]);
    let findings = Findings::of(&recording.path, &[]).are(&[KIND], &[]);
    let first = findings.says(KIND, &["rocblas_sgemm (#_) needs 268 B at A, and dev", " has 264 B."]);
    assert_contains(&first["details"].to_string(), "A is f32[8x4]^T, with a leading dimension of 9.");
    let report = crate::harness::Ran::of(crate::harness::hiptape().arg("doctor").arg(&recording.path)).stdout;
    for part in
        ["needs 60 B at y", "+8 has 56 B left", "needs 576 B at C", "needs 64 B at x", "needs 96 B at D", "5 errors"]
    {
        assert_contains(&report, part);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn tight_unused_and_interleaved_operands_are_no_mistake() {
    Findings::of(&record(&["tight", "halves"]).path, &[]).are(&[], &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_tensor_of_miopen_that_is_too_small_is_found() {
    let recording =
        Miopen::new().record(&[buggy_program("convolution", &["-lMIOpen"]).to_str().unwrap(), "small-output"]);
    Findings::of(&recording.path, &[])
        .are(&[KIND], &[])
        .says(KIND, &["miopenConvolutionForwardImmediate (#_) needs ", " at y, and dev"]);
}

#[test]
#[ignore = "needs ROCm"]
fn two_products_race_for_the_rows_that_they_share() {
    let findings = Findings::of(&record(&["overlap"]).path, &[]).are(&["stream-race"], &[]);
    findings.says("stream-race", &["the kernel (#_) of rocblas_sgemm in stream 1 writes ", "+12. No event"]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_nan_is_found_by_the_type_of_its_operand() {
    record(&["nan"]).replay(&["--find-nan", "f64"], &[]).is("diverged").says("48 NaN").says("f16");
}
