//! Mistakes in calls of MIOpen and hipDNN, and a GPU that gets one wrong.

use super::{Findings, buggy_program};
use crate::harness::{Env, Recording};
use crate::libraries::Miopen;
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
    let examine = |case: &str| Findings::of(&Miopen::new().record(&[program.to_str().unwrap(), case]).path, &[]);
    examine("enough").are(&[], &[]);
    examine("short-then-enough").are(&[], &[]).says(KIND, &["The program tried again"]);
    for case in ["short-after-find", "short-immediate"] {
        examine(case).are(&[KIND], &[]).says(KIND, &["needs 2,304 bytes of workspace, but was given 1,152 bytes"]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn one_convolution_is_wrong_on_one_gpu() {
    let (program, miopen) = (buggy_program("convolution", &["-lMIOpen"]), Miopen::new());
    let recording = miopen.record(&[program.to_str().unwrap(), "enough"]);
    let replay_on = |machine: Env| miopen.replay(&recording, &[], machine);
    replay_on(&[("SOFTGPU_COMPUTE_UNITS", "8")]).is("match");
    // Its copies work, and its kernels compute nothing.
    replay_on(&[("SOFTGPU_EXECUTE", "0"), ("GPU_FORCE_BLIT_COPY_SIZE", "0")]).is("diverged");
}
