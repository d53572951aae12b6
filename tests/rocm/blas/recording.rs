//! How their calls read, and what they add up to.

use super::{program, record};
use crate::harness::{Ran, Recording, assert_contains, hiptape};
use crate::libraries::Miopen;
use crate::model::exported_functions;
use hiptape_formats::api::{Library, Model};
use hiptape_formats::trace::Trace;
use serde_json::Value;
use std::collections::BTreeSet;
use std::process::Command;

#[test]
#[ignore = "needs ROCm"]
fn the_catalogue_has_every_export_and_nothing_else() {
    let libraries: Vec<_> = Library::ALL.into_iter().filter(|library| library.is_catalogued()).collect();
    assert_eq!(libraries.len(), 7);
    for (library, model) in libraries.into_iter().map(|library| (library, Model::builtin())) {
        let exported = exported_functions(&format!("lib{}.so", library.name().to_lowercase()));
        let in_c = exported.iter().filter(|symbol| !symbol.starts_with("_Z") || library.names_entry_point(symbol));
        let own = library.catalogued().map(|name| &model[model.function_named(name).unwrap()].symbol);
        assert_eq!(BTreeSet::from_iter(in_c), BTreeSet::from_iter(own), "{library:?}");
    }
}

fn groups(recording: &Recording, by: &str) -> Vec<Value> {
    let stats: Value = serde_json::from_str(&recording.read(&["stats", "--json", "--by", by])).unwrap();
    stats["groups"].as_array().unwrap().clone()
}

/// The count, the count of those with a device time, and the operations of each.
#[track_caller]
fn assert_shape(groups: &[Value], name: &str, expected: [u64; 3]) {
    let group = groups.iter().find(|group| group["name"] == name).unwrap_or_else(|| panic!("no {name} in {groups:#?}"));
    let [count, timed, flops, total_ns, rate] =
        ["count", "timed", "flops", "total_ns", "flops_per_second"].map(|key| group[key].as_u64().unwrap());
    assert_eq!([count, timed, flops], expected, "{group}");
    assert!(rate.abs_diff(flops * timed * 1_000_000_000 / total_ns) <= 1, "{group}");
}

#[test]
#[ignore = "needs ROCm"]
fn products_read_like_products_and_add_up_by_shape() {
    let recording = record(&["batched", "dot", "pointer-modes", "hipblas", "lt", "graph"]);
    let dump = recording.read(&["dump", "--filter", "!lib:hip"]);
    let batched = "rocblas_gemm_strided_batched_ex(f16[8x4] x f16[4x6]^T -> f32, batch 2";
    for call in [
        &format!("{batched}, alpha=1, beta=0) = rocblas_status_success"),
        "incy=-2, result=&3.35",
        "rocblas_cscal(handle=rocblas1, n=8, alpha=[2.0, -1.0], x=dev",
        "rocblas_sscal(handle=rocblas1{pointerMode=rocblas_pointer_mode_device}, n=8, alpha=dev",
        "hipblasGemmEx(f32[8x4] x f32[4x6] -> f32, alpha=1, beta=1)",
        "hipblasSscal(handle=hipblas1{pointerMode=HIPBLAS_POINTER_MODE_DEVICE}, n=48, alpha=dev",
        "Adesc=matrixLayout1{type=HIP_R_16F, rows=4, cols=8, ld=4}",
        "hipblasLtMatmul(f16[8x4]^T x f16[4x6] -> f16, alpha=2, beta=0, epilogue=HIPBLASLT_EPILOGUE_RELU_BIAS, bias=dev",
    ] {
        assert_contains(&dump, call);
    }
    let shapes = groups(&recording, "shape");
    assert_shape(&shapes, &format!("{batched})"), [2, 2, 768]);
    assert_shape(&shapes, "hipblasGemmEx(f32[8x4] x f32[4x6] -> f32)", [1, 1, 384]);
    assert_shape(&shapes, "hipblasLtMatmul(f16[8x4]^T x f16[4x6] -> f16)", [1, 1, 384]);
    // It was captured once, and its graph ran three times.
    assert_shape(&shapes, "rocblas_sgemm(f32[5x4] x f32[4x6] -> f32)", [3, 3, 240]);
    assert_eq!(shapes.len(), 6, "{shapes:#?}");

    let source = std::fs::read_to_string(crate::harness::checkout().join("tests/programs/blas/products.cpp")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("N, N, rows")).unwrap();
    let is_it = |group: &&Value| group["name"].as_str().unwrap().ends_with(&format!("products.cpp:{line}"));
    assert_eq!(groups(&recording, "line").iter().find(is_it).unwrap()["count"], 4);
}

#[test]
#[ignore = "needs ROCm"]
fn convolutions_add_up_by_shape_without_the_trials_of_a_find() {
    let shapes = groups(&Miopen::new().record_cases("convolution", &["direct", "solutions"]), "shape");
    let shape = "(f32[1,4,8,8] * f32[4,4,3,3] -> f32[1,4,4,4], pad 1x1, stride 2x2)";
    assert_shape(&shapes, &format!("miopenConvolutionForward{shape}"), [1, 1, 4608]);
    let names: Vec<_> = shapes.iter().map(|group| group["name"].as_str().unwrap()).collect();
    assert!(names.iter().any(|name| name.starts_with("miopenRunSolution(f32[1,4,8,8] * ")), "{names:?}");
    assert!(names.iter().all(|name| name.starts_with("miopen") && !name.contains("Find")), "{names:?}");
}

#[test]
#[ignore = "needs ROCm"]
fn a_refused_call_of_any_library_is_seen_and_explained_and_only_called_functions_are_declared() {
    let recording = record(&["refused"]);
    let errors = recording.read(&["dump", "--filter", "errors"]);
    assert_contains(&errors, "lda=7");
    for status in [
        "rocblas_status_invalid_size",
        "HIPSOLVER_STATUS_NOT_INITIALIZED",
        "HIPSPARSE_STATUS_INVALID_VALUE",
        "HIPRAND_STATUS_NOT_INITIALIZED",
        "HIPFFT_INVALID_SIZE",
    ] {
        assert_contains(&errors, &format!(") = {status}"));
        assert_contains(&Ran::of(hiptape().args(["explain", status])).succeeded().stdout, "Usual causes");
    }
    let bytes = recording.decompressed();
    assert!(bytes.contains("hipfftPlan1d") && bytes.contains("rocblas_operation_none"));
    assert!(["hipfftExecC2C", "rocblas_dgemm", "HIPBLAS_STATUS"].iter().all(|unused| !bytes.contains(unused)));
    assert!(Trace::open(&recording.path).unwrap().facts.gaps.is_empty());
}

#[test]
#[ignore = "needs ROCm"]
fn a_library_that_logs_its_calls_logs_none_of_the_recorders() {
    let (program, env) = (program(), [("ROCBLAS_LAYER", "1"), ("HIPBLASLT_LOG_LEVEL", "5")]);
    let command = [program.as_str(), "pointer-modes", "lt"];
    let plain = Ran::of(Command::new(&program).args(&command[1..]).envs(env)).succeeded();
    let recording = Recording::of(&command, &env);
    let lines =
        |ran: &Ran| ran.stdout.lines().chain(ran.stderr.lines()).filter(|it| !it.starts_with("hiptape")).count();
    assert_contains(&plain.stderr, "rocblas_sscal");
    assert_eq!(lines(&recording.ran), lines(&plain), "{:#?}", recording.ran);
    assert_contains(&recording.read(&["dump", "--filter", "lib:hipblaslt"]), "alpha=2, beta=0");
}

#[test]
#[ignore = "needs ROCm"]
fn stripping_contents_clears_a_result() {
    let recording = record(&["dot"]);
    let stripped = recording.folder.path().join("stripped");
    Ran::of(hiptape().args(["strip", "--contents", "-o"]).args([&stripped, &recording.path])).succeeded();
    assert_contains(&Ran::of(hiptape().args(["dump", "--filter", "lib:rocblas"]).arg(stripped)).stdout, "result=&0.0)");
}
