//! Bindings and programs that others wrote. Each behaves the same when it is recorded, and replays.

use crate::build::{NATIVE_TARGET, compile, rocm_library};
use crate::doctor::assert_errors;
use crate::harness::{Env, Ran, Recording, assert_contains, checkout, replay};
use crate::lines::lines_in;
use crate::mutate::{Mutation, mutate};
use std::path::Path;
use std::process::Command;

/// `results` takes from an output what must not vary. Returns that.
fn record_like_plain(command: &[&str], env: Env, results: impl Fn(&str) -> String) -> (Recording, String) {
    let plain = Ran::of(Command::new(command[0]).args(&command[1..]).envs(env.iter().copied())).succeeded();
    let recording = Recording::of(command, env);
    let expected = results(&plain.stdout);
    assert_eq!((recording.ran.status, &results(&recording.ran.stdout)), (0, &expected), "{:#?}", recording.ran);
    assert_errors(&recording, &[]);
    (recording, expected)
}

fn matches_unless_mutated(recording: &Recording, mutation: Mutation) {
    recording.replay(&[], &[]).is("match");
    let mutated = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &mutated, mutation));
    assert_ne!(replay(&mutated, &[], &[]).verdict(), "match", "after {mutation:?}");
}

fn python(module: &str) {
    let packages = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("python-bindings");
    assert!(packages.exists(), "{} is missing: tests/run installs it", packages.display());
    let flags = [&format!("--offload-arch={}", *NATIVE_TARGET), "--cuda-device-only", "-DSALT=2"];
    let code = compile("hipcc", "tests/programs/clients/kernel.hip", &flags);
    let script = checkout().join("tests/programs/clients/bindings.py");
    let command = ["python3", script.to_str().unwrap(), module, code.to_str().unwrap()];
    let (recording, printed) =
        record_like_plain(&command, &[("PYTHONPATH", packages.to_str().unwrap())], str::to_owned);
    assert_eq!(printed, "105 231\n");
    assert_contains(&recording.read(&["dump"]), "hipModuleLaunchKernel(f=blend");
    matches_unless_mutated(&recording, Mutation::DropFirstLaunch);
}

#[test]
#[ignore = "needs ROCm"]
fn python_bindings() {
    python("hip");
}

#[test]
#[ignore = "needs ROCm"]
fn python_bindings_by_their_cuda_names() {
    python("cuda");
}

#[test]
#[ignore = "needs ROCm"]
fn fortran_on_hipfort() {
    // Where hipfort's modules and archive lie depends on the distribution and on the compiler's version.
    let folder = rocm_library("libamdhip64.so").with_file_name("..");
    let holding = |pattern: &str| {
        let mut find = Command::new("find");
        let found = Ran::of(find.arg(&folder).args(["-path", pattern, "-printf", "%h", "-quit"])).stdout;
        assert!(!found.is_empty(), "hipfort is not installed: nothing matches {pattern}");
        found
    };
    let places = [format!("-I{}", holding("*/amdgcn/hipfort.mod")), format!("-L{}", holding("*/libhipfort-amdgcn.a"))];
    let flags = [&places[0], &places[1], "-g", "-lhipfort-amdgcn", "-lamdhip64"];
    let program = compile("gfortran", "tests/programs/clients/batch.f90", &flags);
    let (recording, printed) = record_like_plain(&[program.to_str().unwrap()], &[], str::to_owned);
    assert_eq!(printed, "33 32\n");
    let lines =
        "hipStreamCreate 27,hipMalloc 28,hipMemcpyBatchAsync 30,hipStreamSynchronize 31,hipMemcpy 32,hipFree 33";
    assert_eq!(lines_in(&recording.path, "batch.f90").join(","), lines);
    assert_contains(&recording.read(&["dump"]), "hipMemcpyBatchAsync(dsts=[dev1+128, dev1]");
    matches_unless_mutated(&recording, Mutation::ChangeFirstUpload);
}

#[test]
#[ignore = "needs ROCm"]
fn rocblas_bench() {
    let command = "rocblas-bench -f gemm -r f32_r -m 40 -n 30 -k 20 --beta 2 --verify 1 -i 1 -j 0";
    let error_against_the_cpu = |stdout: &str| {
        let mut table = stdout.lines().skip_while(|line| !line.contains("norm_error_1")).map(|line| line.split(','));
        let (names, values) = (table.next().expect(stdout), table.next().unwrap());
        names.zip(values).find(|(name, _)| *name == "norm_error_1").unwrap().1.trim().to_owned()
    };
    let (recording, error) = record_like_plain(&command.split(' ').collect::<Vec<_>>(), &[], error_against_the_cpu);
    assert!(error.parse::<f64>().unwrap() < 1e-6, "{error}");
    let report = recording.replay(&[], &[]).is("match");
    assert!(report.json["checked_bytes"].as_u64().unwrap() >= 40 * 30 * 4, "{}", report.text);
}

fn googletest(package: &str, name: &str) {
    let program = format!("/usr/libexec/rocm/{package}/test_{name}");
    assert!(Path::new(&program).exists(), "{program} is missing: set HIPTAPE_TEST_FULL=1");
    let outcomes = |stdout: &str| stdout.lines().filter(|line| line.starts_with("[ ")).collect::<Vec<_>>().join("\n");
    let (recording, printed) = record_like_plain(&[&program, "--gtest_print_time=0"], &[], outcomes);
    assert_contains(&printed, "[       OK ]");
    // Some read back the padding in their structs.
    let report = recording.replay(&[], &[]);
    if report.verdict() != "match" {
        report.is("incomplete").says("the only bytes that differ are ones that nothing wrote");
        recording.replay(&["--ignore-unwritten"], &[]).is("match");
        println!("{name} matches but for bytes that nothing wrote");
    }
}

macro_rules! googletests {
    ($($test:ident: $package:literal $name:literal,)*) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $test() {
            googletest($package, $name);
        }
    )*};
}

googletests! {
    full_rocrand_philox: "librocrand1-tests" "rocrand_kernel_philox4x32_10",
    full_rocrand_xorwow: "librocrand1-tests" "rocrand_kernel_xorwow",
    full_rocrand_sobol32: "librocrand1-tests" "rocrand_kernel_sobol32",
    full_rocrand_sobol64: "librocrand1-tests" "rocrand_kernel_sobol64",
    full_rocrand_mtgp32: "librocrand1-tests" "rocrand_kernel_mtgp32",
    full_rocprim_intrinsics: "librocprim-tests" "intrinsics",
    full_rocprim_thread: "librocprim-tests" "thread",
    full_rocprim_warp_reduce: "librocprim-tests" "warp_reduce",
    full_rocprim_warp_scan: "librocprim-tests" "warp_scan",
    full_rocprim_warp_sort: "librocprim-tests" "warp_sort",
    full_rocprim_warp_exchange: "librocprim-tests" "warp_exchange",
    full_rocprim_block_reduce: "librocprim-tests" "block_reduce",
    full_rocprim_texture_cache_iterator: "librocprim-tests" "texture_cache_iterator",
    full_rocprim_graph: "librocprim-tests" "hipgraph_basic",
}
