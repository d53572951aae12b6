//! Tuned kernels get no error, on any model.

use super::{MODELS, check};
use crate::harness::{Recording, assert_contains};
use crate::libraries::Miopen;

fn passes(command: &str, model: &str) {
    // Debian's MIOpen lacks the sources of its kernels in assembly.
    let machine =
        [("SOFTGPU_TARGET", model), ("MIOPEN_DEBUG_GCN_ASM_KERNELS", "0"), ("MIOPEN_DEBUG_CONV_IMPLICIT_GEMM", "0")];
    let recording = Recording::of(&command.split_whitespace().collect::<Vec<_>>(), &Miopen::new().env(&machine));
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    let (findings, summary) = check(&recording.path, &[]);
    assert!(findings.kinds("error").is_empty(), "{command} on {model}:\n{}", findings.text());
    assert!(!summary.contains("Not all") && !summary.contains(" 0 launches"), "{command} on {model}:\n{summary}");
    assert_contains(&summary, "agree with the GPU's in");
}

fn pass_on_each_model(commands: &[&str]) {
    MODELS.iter().for_each(|model| commands.iter().for_each(|command| passes(command, model)));
}

#[test]
#[ignore = "needs ROCm"]
fn full_rocblas_and_miopen() {
    pass_on_each_model(&[
        "rocblas-bench -f gemm -r f64_r -m 130 -n 70 -k 50 --transposeB T -v 1 -i 1 -j 0",
        "rocblas-bench -f gemm -r f16_r -m 101 -n 71 -k 51 --transposeA T --beta 2 -v 1 -i 1 -j 0",
        "rocblas-bench -f gemv -r f32_r -m 100 -n 70 --lda 100 --transposeA T -v 1 -i 1 -j 0",
        "rocblas-bench -f dot -r f32_r -n 5000 -v 1 -i 1 -j 0",
        "rocblas-bench -f trsm -r f32_r -m 40 -n 20 -v 1 -i 1 -j 0",
        "MIOpenDriver conv -n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -i 1 -V 1",
        "MIOpenDriver softmax -n 2 -c 30 -H 4 -W 4 -i 1 -V 1",
        "MIOpenDriver bnorm -n 4 -c 3 -H 6 -W 6 -m 1 -s 1 -r 1 -i 1 -V 1",
    ]);
}

#[test]
#[ignore = "needs ROCm"]
fn full_rocprim() {
    let tests = [
        ("warp_scan", "*/3.*"),
        ("warp_sort", "*/3.*"),
        ("block_reduce", "*/1.*"),
        ("device_scan", "RocprimDeviceScanTests/0.InclusiveScan"),
        ("device_select", "RocprimDeviceSelectTests/0.SelectFlagged"),
    ];
    let commands =
        tests.map(|(name, filter)| format!("/usr/libexec/rocm/librocprim-tests/test_{name} --gtest_filter={filter}"));
    pass_on_each_model(&commands.each_ref().map(String::as_str));
}
