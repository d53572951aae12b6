//! Programs that others wrote, each checking the GPU's results against its own CPU reference.

use crate::harness::{Outcome, cache, run};

const MODELS: [&str; 3] = ["SOFTGPU_TARGET=gfx1100", "SOFTGPU_TARGET=gfx90a", "SOFTGPU_TARGET=gfx942"];

/// Whether the driver verified as many results as expected, and none failed.
fn miopen(arguments: &str, results: usize, settings: &str) -> (bool, String) {
    // With a stored answer, Find would run no kernels.
    let database = tempfile::tempdir().unwrap();
    // The default reference is a GPU kernel too. Debian's build lacks the sources of the kernels in assembly.
    let settings = format!(
        "MIOPEN_DRIVER_USE_GPU_REFERENCE=0 MIOPEN_DEBUG_CONV_WINOGRAD=0 MIOPEN_DEBUG_GCN_ASM_KERNELS=0 \
         MIOPEN_DEBUG_CONV_IMPLICIT_GEMM=0 MIOPEN_USER_DB_PATH={} \
         MIOPEN_CUSTOM_CACHE_DIR={} {settings}",
        database.path().display(),
        cache().join("miopen").display(),
    );
    let Outcome { status, stdout, stderr } = run("MIOpenDriver", &format!("{arguments} --iter 1"), &settings);
    let verified = stdout.lines().filter(|line| line.contains("Verifies") && line.contains("on CPU")).count();
    let passed = status.success() && verified == results && !stdout.to_lowercase().contains("fail");
    (passed, format!("{arguments}: {status}\n{stdout}{stderr}"))
}

/// Each run has an operation, its arguments, and the number of results that it verifies.
fn miopen_verifies(model: &str, runs: &[(&str, &str, usize)]) {
    for (operation, arguments, results) in runs {
        for precision in ["", "fp16"] {
            let (passed, output) = miopen(&format!("{operation}{precision} {arguments}"), *results, model);
            assert!(passed, "{model} {output}");
        }
    }
}

const CONVOLUTION: &str = "-n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1";

#[test]
#[ignore = "needs ROCm"]
fn miopen_convolution() {
    miopen_verifies(MODELS[0], &[("conv", CONVOLUTION, 3)]);
}

#[test]
#[ignore = "needs ROCm"]
fn miopen_layers() {
    layers(MODELS[0]);
}

#[test]
#[ignore = "needs ROCm"]
fn full_miopen_on_the_instinct_gpus() {
    for model in &MODELS[1..] {
        miopen_verifies(model, &[("conv", CONVOLUTION, 3)]);
        layers(model);
    }
}

fn layers(model: &str) {
    miopen_verifies(
        model,
        &[
            ("activ", "-n 2 -c 3 -H 8 -W 8 -m 2", 2),
            ("softmax", "-n 2 -c 30 -H 4 -W 4", 2),
            ("pool", "--input 1x2x10x10", 2),
            ("bnorm", "-n 4 -c 3 -H 8 -W 8 -m 1 -F 1 -s 1 -r 1", 1),
            ("bnorm", "-n 4 -c 3 -H 8 -W 8 -m 1 -F 0 -b 1 -s 1", 1),
        ],
    );
}

#[test]
#[ignore = "needs ROCm"]
fn full_miopen_in_more_shapes() {
    MODELS.into_iter().for_each(more_shapes);
}

fn more_shapes(model: &str) {
    miopen_verifies(
        model,
        &[
            ("conv", "-n 2 -c 16 -H 14 -W 14 -k 32 -y 1 -x 1", 3),
            ("conv", "-n 2 -c 8 -H 17 -W 15 -k 8 -y 5 -x 3 -p 2 -q 1 -u 2 -v 2 -g 2", 3),
            ("activ", "-n 3 -c 5 -H 17 -W 9 -m 1", 2),
            ("activ", "-n 3 -c 5 -H 17 -W 9 -m 9", 2),
            ("softmax", "-n 3 -c 1000 -H 1 -W 1 -a 2", 2),
            ("pool", "--input 2x3x33x31 -m avg -y 2 -x 2 -u 2 -v 2", 2),
            ("bnorm", "-n 8 -c 4 -H 40 -W 40 -m 1 -F 1 -s 1 -r 1", 1),
            ("bnorm", "-n 8 -c 4 -H 40 -W 40 -m 1 -F 0 -b 1", 1),
            ("bnorm", "-n 16 -c 4 -H 6 -W 6 -m 0 -F 1 -s 1 -r 1", 1),
            ("bnorm", "-n 4 -c 3 -H 8 -W 8 -m 1 -F 2 -r 1", 1),
        ],
    );
}

/// The relative error that rocblas-bench finds against the CPU's BLAS.
fn rocblas_error(arguments: &str, settings: &str) -> f64 {
    let stdout = run("rocblas-bench", &format!("{arguments} --verify 1 -i 1 -j 0"), settings).success().stdout;
    let mut table = stdout.lines().skip_while(|line| !line.contains("norm_error_1")).map(|line| line.split(','));
    let (names, values) = (table.next().expect(&stdout), table.next().unwrap());
    names.zip(values).find(|(name, _)| *name == "norm_error_1").unwrap().1.trim().parse().unwrap()
}

fn rocblas_verifies(models: &[impl AsRef<str>], runs: &[(&str, f64)]) {
    for (model, &(arguments, tolerance)) in
        models.iter().flat_map(|model| runs.iter().map(move |run| (model.as_ref(), run)))
    {
        let error = rocblas_error(arguments, model);
        assert!(error < tolerance, "{model} {arguments}: the error is {error}");
    }
}

const SGEMM: &str = "-f gemm -r f32_r -m 100 -n 70 -k 50";

#[test]
#[ignore = "needs ROCm"]
fn rocblas() {
    rocblas_verifies(
        &MODELS[..1],
        &[
            ("-f axpy -r f32_r -n 1000 --alpha 2", 1e-6),
            ("-f gemv -r f32_r -m 100 -n 70 --lda 100", 1e-6),
            (SGEMM, 1e-6),
        ],
    );
}

#[test]
#[ignore = "needs ROCm"]
fn rocblas_on_the_instinct_gpus() {
    // Holding all of Tensile's code against LLVM takes long.
    rocblas_verifies(
        &MODELS[1..].iter().map(|model| format!("{model} SOFTGPU_CHECK_DECODER=0")).collect::<Vec<_>>(),
        &[(SGEMM, 1e-6)],
    );
}

#[test]
#[ignore = "needs ROCm"]
fn full_rocblas_in_more_types() {
    rocblas_verifies(
        &MODELS,
        &[
            ("-f axpy -r f32_r -n 1000 --alpha 2", 1e-6),
            // The error is the same to six digits with three models' different kernels, so it is the reference's own.
            ("-f gemm -r f64_r -m 130 -n 70 -k 50 --transposeB T", 3e-8),
            (
                "-f gemm_ex --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r --compute_type f32_r \
             -m 100 -n 70 -k 50",
                2e-2,
            ),
            ("-f gemm -r f32_r -m 257 -n 129 -k 65 --transposeA T --beta 2", 1e-6),
            ("-f gemm -r f32_c -m 40 -n 30 -k 20 --transposeB C", 1e-6),
            ("-f gemm -r f16_r -m 100 -n 70 -k 50", 2e-3),
            ("-f gemv -r f64_r -m 100 -n 70 --lda 100 --transposeA T", 1e-14),
            (
                "-f gemm_ex --a_type f16_r --b_type f16_r --c_type f32_r --d_type f32_r --compute_type f32_r \
             -m 100 -n 70 -k 50",
                1e-5,
            ),
            (
                "-f gemm_ex --a_type i8_r --b_type i8_r --c_type i32_r --d_type i32_r --compute_type i32_r \
             -m 100 -n 70 -k 64",
                1e-14,
            ),
        ],
    );
}

#[test]
#[ignore = "needs ROCm"]
fn the_references_notice_when_no_kernel_runs() {
    let idle = "SOFTGPU_EXECUTE=0 SOFTGPU_CHECK_DECODER=0";
    let (passed, output) = miopen(&format!("conv {CONVOLUTION} -F 1"), 1, idle);
    assert!(!passed && output.contains("Forward Convolution FAILED"), "{output}");
    let error = rocblas_error(SGEMM, idle);
    assert!(error.is_nan() || error > 0.1, "{error}");
}

/// Each entry is a test program and a filter for its tests.
fn googletest_passes(models: &[&str], package: &str, programs: &[(&str, &str)]) {
    for (model, (name, filter)) in models.iter().flat_map(|model| programs.iter().map(move |it| (model, it))) {
        let program = format!("/usr/libexec/rocm/{package}/test_{name}");
        assert!(std::fs::exists(&program).unwrap(), "{program} is missing: set HIPTAPE_TEST_FULL=1");
        let stdout = run(program, &format!("--gtest_filter={filter}"), model).success().stdout;
        let passed = stdout.matches("[       OK ]").count();
        assert!(passed > 0, "{name} ran no tests");
        println!("{model} {name}: {passed} passed");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_rocrand() {
    googletest_passes(
        &MODELS,
        "librocrand1-tests",
        &[
            ("rocrand_kernel_philox4x32_10", "*"),
            ("rocrand_kernel_xorwow", "*"),
            ("rocrand_kernel_sobol32", "*"),
            ("rocrand_kernel_sobol64", "*"),
            ("rocrand_kernel_threefry4x64_20", "*"),
            ("rocrand_kernel_mtgp32", "*"),
            ("rocrand_hipgraphs", "*normal_float_test/1"),
        ],
    );
}

#[test]
#[ignore = "needs ROCm"]
fn full_rocprim() {
    // Only this model has textures here.
    googletest_passes(&MODELS[..1], "librocprim-tests", &[("texture_cache_iterator", "*")]);
    googletest_passes(
        &MODELS,
        "librocprim-tests",
        &[
            ("intrinsics", "*"),
            ("thread", "*"),
            ("warp_reduce", "*"),
            ("warp_scan", "*"),
            ("warp_sort", "*"),
            ("warp_exchange", "*"),
            ("block_reduce", "*"),
            ("hipgraph_basic", "*"),
            // Their workgroups wait for each other.
            ("device_scan", "RocprimDeviceScanTests/0.InclusiveScan"),
            ("device_select", "RocprimDeviceSelectTests/0.SelectFlagged"),
        ],
    );
}
