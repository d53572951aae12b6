//! Training loops in Python frameworks, and RCCL.

use crate::build::{NATIVE_TARGET, compile};
use crate::doctor::Findings;
use crate::harness::{Ran, Recording, assert_contains, checkout, hiptape, replay};
use crate::lines::{lines_in, stacks};
use crate::mutate::{Mutation, mutate};
use serde_json::Value;
use std::process::Command;
use std::sync::LazyLock;

/// The variables that `tests/with-rocm --frameworks` gives a command.
pub static VARIABLES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let mut with_rocm = Command::new(checkout().join("tests/with-rocm"));
    let listed = Ran::of(with_rocm.args(["--frameworks", "env", "-0"])).succeeded().stdout;
    let is_new = |(name, value): &(&str, &str)| std::env::var(name).as_deref() != Ok(value);
    listed.leak().split('\0').filter_map(|variable| variable.split_once('=')).filter(is_new).collect()
});

pub fn script(framework: &str, variant: &str) -> Vec<String> {
    let path = checkout().join(format!("tests/programs/frameworks/in_{framework}.py"));
    ["python3", "-B", path.to_str().unwrap(), variant].map(String::from).into()
}

fn record(framework: &str, variant: &str) -> Recording {
    Recording::of(&script(framework, variant), &VARIABLES)
}

fn record_like_plain(command: &[String]) -> Recording {
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(VARIABLES.iter().copied())).succeeded();
    let recording = Recording::of(command, &VARIABLES);
    assert_eq!((recording.ran.status, &recording.ran.stdout), (0, &plain.stdout), "{:#?}", recording.ran);
    Findings::of(&recording.path, &[]).are(&[], &[]);
    let advice = recording.read(&["doctor"]);
    assert!(!advice.contains("failed") && !advice.contains("not complete"), "{advice}");
    recording
}

fn trains_and_replays(framework: &str) -> Recording {
    let recording = record_like_plain(&script(framework, ""));
    let losses: Vec<f64> = recording.ran.stdout.lines().map(|loss| loss.parse().unwrap()).collect();
    assert!(losses.len() >= 6 && losses[losses.len() - 1] < losses[0], "{losses:?}");
    let report = recording.replay(&[], &VARIABLES).is("match");
    assert!(report.json["checked_bytes"].as_u64() >= Some(4 * losses.len() as u64), "{}", report.text);
    let mutated = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &mutated, Mutation::ChangeFirstUpload));
    assert_eq!(replay(&mutated, &[], &VARIABLES).verdict(), "diverged");
    recording.replay(&["--cpu"], &[]).is("match");
    crate::cpu::assert_passes_check(&recording);
    recording
}

#[test]
#[ignore = "needs ROCm"]
fn cupy_trains_and_replays() {
    let recording = trains_and_replays("cupy");
    assert_contains(&recording.read(&["dump", "--filter", "errors caller:rocblas"]), "hipErrorNotFound");
    // CuPy's own modules are in a folder of no telling name.
    let lines = lines_in(&recording.path, "in_cupy.py");
    for line in ["hipModuleLaunchKernel 18", "hipMalloc 10"] {
        assert!(lines.contains(&line.into()), "{line} is not among {lines:?}");
    }
    let is_launch = |name: &str| name.contains("Launch");
    let launches = stacks(&recording.path).into_iter().filter(|(name, _)| is_launch(name)).count();
    assert_eq!(lines.iter().filter(|line| is_launch(line)).count(), launches);
}

#[test]
#[ignore = "needs ROCm"]
fn tinygrad_trains_and_replays() {
    trains_and_replays("tinygrad");
}

#[test]
#[ignore = "needs ROCm"]
fn full_jax_trains_and_replays() {
    trains_and_replays("jax");
}

#[test]
#[ignore = "needs ROCm"]
fn full_triton_trains_and_replays() {
    trains_and_replays("triton");
}

#[test]
#[ignore = "needs ROCm"]
fn an_exception_in_python_is_not_blamed_on_the_probes_of_rocblas() {
    let ran = record("cupy", "exception").ran;
    assert_eq!(ran.status, 1);
    assert_contains(&ran.stderr, "hiptape: the trace shows no mistake");
    assert!(!ran.stderr.contains("hipErrorNotFound"), "{}", ran.stderr);
}

#[test]
#[ignore = "needs ROCm"]
fn a_bad_index_in_cupy_is_found_and_reproduced() {
    let recording = record("cupy", "fault");
    assert_contains(&recording.ran.stderr, "hiptape: error: gpu-fault: ");
    Findings::of(&recording.path, &[]).are(&["gpu-fault"], &[]).says("gpu-fault", &["In flight: kernel pick (#_)"]);
    recording.replay(&[], &VARIABLES).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_after_the_recording_has_stopped_is_not_denied() {
    let recording = Recording::with_options(&["--max-size", "20MB"], &script("cupy", "late-fault"), &VARIABLES);
    assert_contains(&recording.ran.stderr, "hipErrorIllegalAddress");
    for words in [&recording.ran.stderr, &recording.read(&["doctor"])] {
        assert_contains(words, "The trace ends before the program did");
        assert!(!words.contains("no mistake") && !words.contains("hang"), "{words}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn two_runs_of_cupy_differ_only_where_the_program_does() {
    let cache = tempfile::tempdir().unwrap();
    let env = [VARIABLES.as_slice(), &[("CUPY_CACHE_DIR", cache.path().to_str().unwrap())]].concat();
    let [cold, warm, other_data, faster] =
        ["", "", "other-data", "faster"].map(|variant| Recording::of(&script("cupy", variant), &env));
    let diff = |other: &Recording| -> Value {
        let mut diff = hiptape();
        serde_json::from_str(&Ran::of(diff.args(["diff", "--json"]).args([&warm.path, &other.path])).stdout).unwrap()
    };
    assert_eq!(diff(&cold)["same"], true, "{}", diff(&cold));
    let found = &diff(&other_data)["first_difference"];
    assert!(found["what"] == "upload" && (68..72).contains(&found["offset"].as_u64().unwrap()), "{found}");
    let found = &diff(&faster)["first_difference"];
    assert_eq!([&found["name"], &found["kernel"]], ["kernelParams[0]", "cupy_multiply__float_float32_float32"]);
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_nan_in_cupy_is_named_by_its_kernel_line_and_tensor() {
    let recording = Recording::with_options(&["--tensors"], &script("cupy", "nan"), &VARIABLES);
    let report =
        recording.replay(&["--find-nan"], &VARIABLES).is("diverged").says("cupy_sqrt made ").says(" in an f16[");
    assert_contains(report.json["culprit"]["kernel"].as_str().unwrap(), "cupy_sqrt__float16");
    let source = std::fs::read_to_string(&script("cupy", "")[2]).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("cp.sqrt")).unwrap();
    assert!(report.json["culprit"]["where"].as_str().unwrap().ends_with(&format!("in_cupy.py:{line}")));
    report.says(&format!("tensor that line {line} allocated"));
}

#[test]
#[ignore = "needs ROCm"]
fn full_two_runs_of_jax_do_not_differ() {
    let [a, b] = [(); 2].map(|()| record("jax", ""));
    for options in [&[][..], &["--results"]] {
        Ran::of(hiptape().arg("diff").args(options).args([&a.path, &b.path])).succeeded();
    }
    a.replay(&["--find-nan"], &VARIABLES).is("match").says("no new NaN");
}

pub fn with_rccl(source: &str) -> String {
    let flags = [&format!("--offload-arch={}", *NATIVE_TARGET), "-g", "-lrccl"];
    compile("hipcc", source, &flags).display().to_string()
}

#[test]
#[ignore = "needs ROCm"]
fn loading_rccl_changes_no_verdict() {
    let recording = record_like_plain(&[with_rccl("tests/programs/frameworks/collective.hip")]);
    assert_contains(&recording.read(&["dump", "--filter", "caller:rccl"]), "__hipRegisterFatBinary");
    recording.replay(&[], &VARIABLES).is("match");
}
