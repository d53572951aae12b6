//! Required and supplied sizes, side by side.

use super::{Findings, buggy_program};
use crate::harness::Recording;
use crate::operations::stand_in::stand_in;

const KIND: &str = "workspace-too-small";

fn hipdnn(cases: &[&str]) -> Findings {
    Findings::of(&Recording::of(&stand_in().command(cases), &[]).path, &[])
}

#[test]
#[ignore = "needs ROCm"]
fn a_hipdnn_plan_gets_a_null_or_a_short_workspace() {
    let needs = "hipdnnBackendExecute (#_) needs 1,024 bytes of workspace, but was given ";
    hipdnn(&["null-workspace"]).are(&[KIND], &[]).says(KIND, &[needs, "a null pointer"]);
    hipdnn(&["short-workspace"]).are(&[KIND], &[]).says(KIND, &[needs, "which has 512 bytes"]);
}

#[test]
#[ignore = "needs ROCm"]
fn hipdnn_used_well_gets_no_finding() {
    hipdnn(&["descriptors", "staged", "plan", "tour"]).are(&[], &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_miopen_convolution_gets_less_than_it_asked_for() {
    let program = buggy_program("convolution", &["-lMIOpen"]);
    let examine = |case: &str| Findings::of(&super::record_convolution(&program, case).path, &[]);
    examine("enough").are(&[], &[]);
    for case in ["short-after-find", "short-immediate"] {
        examine(case).are(&[KIND], &[]).says(KIND, &["needs 2,304 bytes of workspace, but was given 1,152 bytes"]);
    }
}
