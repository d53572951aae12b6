//! Replays that call the libraries again, here and as on another machine, and traces of one call.

use super::{LIBRARY_LEVEL, matches_as_library, record};
use crate::doctor::Findings;
use crate::frameworks::VARIABLES;
use crate::harness::{ANOTHER_GPU, Env, Ran, Recording, assert_contains, checkout, hiptape, replay};
use crate::mutate::{Mutation, mutate};
use hiptape_formats::api::Library;
use std::path::PathBuf;

fn mutated(recording: &Recording, mutation: Mutation) -> PathBuf {
    let path = recording.folder.path().join(format!("{mutation:?}"));
    mutate(&recording.path, &path, mutation);
    path
}

#[test]
#[ignore = "needs ROCm"]
fn full_both_levels_match_and_compare_the_same_bytes() {
    let recording = record(&["batched", "pointer-modes", "hipblas", "lt", "chosen-solution", "graph", "solver"]);
    Findings::of(&recording.path, &[]).are(&[], &[]);
    // A query for the size of a workspace is no failure.
    assert_eq!(recording.read(&["dump", "--filter", "errors !lib:hip"]), "");
    let (hip, library) = (recording.replay(&[], &[]).is("match"), matches_as_library(&recording));
    assert_eq!([&hip.json["level"], &hip.json["checked_bytes"]], [&"hip".into(), &library.json["checked_bytes"]]);
    assert_eq!(replay(&mutated(&recording, Mutation::ChangeFirstUpload), LIBRARY_LEVEL, &[]).verdict(), "diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_result_on_the_host_is_compared_as_its_type() {
    let recording = record(&["dot"]);
    assert_eq!(matches_as_library(&recording).json["checked_bytes"], 4);
    let changed = mutated(&recording, Mutation::NullFirstUpload);
    replay(&changed, LIBRARY_LEVEL, &[]).is("diverged").says(r#""numbers":{"type":"f32""#);
    replay(&changed, &["--level", "library", "--tolerance", "f64:10"], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn on_another_gpu_the_libraries_choose_their_own_kernels() {
    let recording = record(&["chosen-solution", "lt"]);
    let replay_on = |model| recording.replay(&["--tolerance", "f32:1e-2"], &[("SOFTGPU_TARGET", model)]);
    // Debian's hipBLASLt has no kernels for this one.
    replay_on("gfx942").is("incomplete").says("differ in what they can do on their GPUs");
    let report = replay_on("gfx90a").is("match").says("the recorded code does not fit");
    let chooses = "runs what the library chooses here, in place of solution";
    report
        .says(&format!("substitution: rocblas_gemm_ex(f32[8x4] x f32[4x6] -> f32) {chooses}"))
        .says(&format!("substitution: hipblasLtMatmul(f16[8x4]^T x f16[4x6] -> f16) {chooses}"));
}

/// Records a product of CuPy's on one machine, and replays it on this one at the level that it takes.
fn cupy_product(machine: Env) -> Recording {
    let script = checkout().join("tests/programs/blas/in_cupy.py");
    let recording = Recording::of(&["python3", "-B", script.to_str().unwrap()], &[&VARIABLES, machine].concat());
    assert_eq!((recording.ran.status, recording.ran.stdout.as_str()), (0, "True\n"), "{:#?}", recording.ran);
    let report = recording.replay(&["--level", "library", "--tolerance", "f32:1e-5"], &VARIABLES).is("match");
    assert_eq!(report.says("hipBLAS was called again").json["checked_bytes"], 24 * 8 * 4);
    recording
}

#[test]
#[ignore = "needs ROCm"]
fn a_product_of_cupy_needs_none_of_the_recorded_kernels() {
    let recording = cupy_product(&[ANOTHER_GPU]);
    assert_contains(
        &recording.read(&["dump", "--filter", "lib:hipblas"]),
        "(f32[8x16] x f32[16x24] -> f32, alpha=1, beta=0)",
    );
    let report = recording.replay(&["--tolerance", "f32:1e-5"], &VARIABLES);
    assert_eq!(report.is("match").says("the recorded code does not fit").json["level"], "library");
}

#[test]
#[ignore = "needs ROCm"]
fn full_one_call_is_cut_out_with_its_settings_and_its_scalars() {
    let recording = record(&["gemm", "hipblas", "lt"]);
    let calls = |options: &[&str], trace: &PathBuf| {
        let dump = Ran::of(hiptape().args(["dump", "--json"]).args(options).arg(trace)).succeeded().stdout;
        dump.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<serde_json::Value>>()
    };
    let all = calls(&["--filter", "!lib:hip"], &recording.path);
    for name in ["rocblas_sgemm", "hipblasSscal", "hipblasLtMatmul"] {
        let (seq, trimmed) =
            (&all.iter().find(|call| call["name"] == name).unwrap()["seq"], recording.folder.path().join(name));
        let ran = Ran::of(hiptape().args(["trim", "--only", &seq.to_string(), "-o"]).args([&trimmed, &recording.path]));
        let said = ran.succeeded().stderr;
        ["its replay: match", "with --level library: match"].iter().for_each(|part| assert_contains(&said, part));
        assert!(!said.contains("changed no byte"), "{said}");
        let kept = calls(&[], &trimmed);
        assert_eq!(
            kept.iter().filter(|call| call["kernel"].is_string() && call["work"].is_array()).count(),
            1,
            "{name}"
        );
    }
}

/// A call of each function with small sizes. Each is counted only if the trace holds it, and all of them replay.
fn nearly_every_function_replays(library: Library) {
    let declarations = checkout().join(format!("formats/api/{}/functions.jsonl", library.name().to_lowercase()));
    let script = checkout().join("tests/programs/blas/every_function.py");
    let recording = Recording::of(&["python3", script.to_str().unwrap(), declarations.to_str().unwrap()], &[]);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    Findings::of(&recording.path, &[]).are(&[], &[]);
    matches_as_library(&recording);
    let dump = recording.read(&["dump", "--filter", &format!("lib:{}", library.name())]);
    let replayed = recording.ran.stdout.lines().filter(|name| dump.contains(&format!("] {name}("))).count();
    println!("{replayed} of the {} functions of {} replayed", library.catalogued().count(), library.name());
    assert!(replayed * 100 >= library.catalogued().count() * 90);
}

#[test]
#[ignore = "needs ROCm"]
fn full_nearly_every_function_of_rocblas_replays() {
    nearly_every_function_replays(Library::Rocblas);
}

#[test]
#[ignore = "needs ROCm"]
fn full_nearly_every_function_of_hipblas_replays() {
    nearly_every_function_replays(Library::Hipblas);
}
