// Calls of the math libraries, right and wrong. It runs the cases that its arguments name.
#include <hip/hip_runtime_api.h>
#include <hipblas/hipblas.h>
#include <hipblaslt/hipblaslt-ext.hpp>
#include <hipfft/hipfft.h>
#include <hiprand/hiprand.h>
#include <hipsolver/hipsolver.h>
#include <hipsparse/hipsparse.h>
#include <rocblas/rocblas.h>

#include <cmath>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#define GIVES(call, status) \
    if (int got = (call); got != (status)) fprintf(stderr, "line %d: status %d\n", __LINE__, got), exit(99)
#define OK(call) GIVES(call, 0)

constexpr auto N = rocblas_operation_none, T = rocblas_operation_transpose;
constexpr int m = 8, n = 6, k = 4;
float one = 1, zero = 0;
rocblas_handle blas;

template <typename Number = float>
Number* numbers(size_t count) {
    static unsigned seed = 1;
    std::vector<Number> host(count);
    for (Number& number : host) number = ((seed = seed * 1103515245 + 12345) >> 16) / 65521.0 + 0.1;
    Number* device;
    OK(hipMalloc(&device, count * sizeof(Number)));
    OK(hipMemcpy(device, host.data(), count * sizeof(Number), hipMemcpyHostToDevice));
    return device;
}

void show(const void* device, size_t bytes) {
    std::vector<unsigned char> host(bytes);
    OK(hipDeviceSynchronize());
    OK(hipMemcpy(host.data(), device, bytes, hipMemcpyDeviceToHost));
    unsigned digest = 0;
    for (unsigned char byte : host) digest = digest * 31 + byte;
    printf("%u\n", digest);
}

hipStream_t new_stream() {
    hipStream_t stream;
    OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    return stream;
}

void multiply(const float* a, const float* b, float* c, int rows = m) {
    OK(rocblas_sgemm(blas, N, N, rows, n, k, &one, a, m, b, k, &zero, c, m));
}

void gemm() {
    float* c = numbers(m * n);
    multiply(numbers(m * k), numbers(k * n), c);
    show(c, m * n * 4);
}

void batched() {
    auto half = rocblas_datatype_f16_r, single = rocblas_datatype_f32_r;
    auto *a = numbers<_Float16>(2 * m * k), *b = numbers<_Float16>(2 * n * k);
    float* c = numbers(2 * m * n);
    for (int i = 0; i < 2; i++) {
        OK(rocblas_gemm_strided_batched_ex(blas, N, T, m, n, k, &one, a, half, m, m * k, b, half, n, n * k, &zero, c, single,
                                           m, m * n, c, single, m, m * n, 2, single, rocblas_gemm_algo_standard, 0, 0));
    }
    show(c, 2 * m * n * 4);
}

// Nothing is read back but by the library itself.
void dot() {
    float result;
    OK(rocblas_sdot(blas, m, numbers(m), 1, numbers(2 * m - 1), -2, &result));
    printf("%a\n", result);
}

void pointer_modes() {
    float *x = numbers(2 * m), *scalars = numbers(2), *pinned;
    rocblas_float_complex factor{2, -1};
    OK(rocblas_cscal(blas, m, &factor, (rocblas_float_complex*)x, 1));
    OK(hipHostMalloc(&pinned, 8));
    pinned[0] = 3;
    OK(rocblas_sscal(blas, m, pinned, x, 1));
    OK(rocblas_sasum(blas, m, x, 1, pinned + 1));
    printf("%a\n", pinned[1]);
    OK(rocblas_set_pointer_mode(blas, rocblas_pointer_mode_device));
    OK(rocblas_sscal(blas, m, scalars, x, 1));
    OK(rocblas_sdot(blas, m, x, 1, x, 1, scalars + 1));
    OK(rocblas_set_pointer_mode(blas, rocblas_pointer_mode_host));
    show(scalars, 8);
}

// As PyTorch does, it passes a handle of hipBLAS's to rocBLAS.
void through_hipblas() {
    hipblasHandle_t handle;
    float *a = numbers(m * k), *c = numbers(m * n), *alpha = numbers(1), host[m];
    OK(hipblasCreate(&handle));
    OK(hipblasSetStream(handle, new_stream()));
    OK(hipblasGemmEx(handle, HIPBLAS_OP_N, HIPBLAS_OP_N, m, n, k, &one, a, HIP_R_32F, m, numbers(k * n), HIP_R_32F, k, &one,
                     c, HIP_R_32F, m, HIPBLAS_COMPUTE_32F, HIPBLAS_GEMM_DEFAULT));
    OK(rocblas_set_pointer_mode((rocblas_handle)handle, rocblas_pointer_mode_device));
    OK(hipblasSscal(handle, m * n, alpha, c, 1));
    OK(hipDeviceSynchronize());
    OK(hipblasGetVector(m, 4, c, 1, host, 1));
    printf("%a\n", host[0]);
    show(c, m * n * 4);
    OK(hipblasDestroy(handle));
}

void lt_product(int rows_of_d) {
    hipblasLtHandle_t handle;
    hipblasLtMatmulDesc_t model, product;
    hipblasLtMatrixLayout_t a, b, d;
    hipblasLtMatmulPreference_t preference;
    OK(hipblasLtCreate(&handle));
    OK(hipblasLtMatrixLayoutCreate(&a, HIP_R_16F, k, m, k));
    OK(hipblasLtMatrixLayoutCreate(&b, HIP_R_16F, k, n, k));
    OK(hipblasLtMatrixLayoutCreate(&d, HIP_R_16F, m, n, m));
    for (auto* each : {&model, &product}) OK(hipblasLtMatmulDescCreate(each, HIPBLAS_COMPUTE_32F, HIP_R_32F));
    auto set = [&](auto attribute, auto value) { OK(hipblasLtMatmulDescSetAttribute(model, attribute, &value, sizeof value)); };
    set(HIPBLASLT_MATMUL_DESC_TRANSA, HIPBLAS_OP_T);
    set(HIPBLASLT_MATMUL_DESC_EPILOGUE, HIPBLASLT_EPILOGUE_RELU_BIAS);
    set(HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, HIP_R_16F);
    set(HIPBLASLT_MATMUL_DESC_BIAS_POINTER, numbers<_Float16>(m));
    OK(hipblaslt_ext::copyMatmul(model, product));
    OK(hipblasLtMatmulPreferenceCreate(&preference));
    hipblasLtMatmulHeuristicResult_t best;
    int count;
    OK(hipblasLtMatmulAlgoGetHeuristic(handle, product, a, b, d, d, preference, 1, &best, &count));
    auto *left = numbers<_Float16>(k * m), *right = numbers<_Float16>(k * n), *result = numbers<_Float16>(rows_of_d * n);
    float two = 2;
    OK(hipblasLtMatmul(handle, product, &two, left, a, right, b, &zero, result, d, result, d, &best.algo, nullptr, 0, nullptr));
    show(result, rows_of_d * n * 2);
    OK(hipblasLtDestroy(handle));
}

void chosen_solution() {
    auto single = rocblas_datatype_f32_r;
    auto by_index = rocblas_gemm_algo_solution_index;
    float *a = numbers(m * k), *b = numbers(k * n), *c = numbers(m * n);
    int solution, count = 1;
    OK(rocblas_gemm_ex_get_solutions(blas, N, N, m, n, k, &one, a, single, m, b, single, k, &zero, c, single, m, c, single, m,
                                     single, by_index, 0, &solution, &count));
    OK(rocblas_gemm_ex(blas, N, N, m, n, k, &one, a, single, m, b, single, k, &zero, c, single, m, c, single, m, single,
                       by_index, solution, 0));
    show(c, m * n * 4);
}

void in_a_graph() {
    float *a = numbers(m * k), *b = numbers(k * n), *c = numbers(m * n);
    hipStream_t stream = new_stream();
    hipGraph_t graph;
    hipGraphExec_t exec;
    OK(rocblas_set_stream(blas, stream));
    multiply(a, b, c, 3);
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    multiply(a, b, c, 5);
    OK(hipStreamEndCapture(stream, &graph));
    OK(hipGraphInstantiateWithFlags(&exec, graph, 0));
    for (int i = 0; i < 3; i++) OK(hipGraphLaunch(exec, stream));
    show(c, m * n * 4);
    OK(rocblas_set_stream(blas, nullptr));
}

// rocSOLVER's kernels use the workspace that rocBLAS allocated for the handle.
void solver() {
    hipblasHandle_t handle;
    float* a = numbers(m * m);
    int info;
    OK(hipblasCreate(&handle));
    hipsolverHandle_t own;
    OK(hipsolverCreate(&own));
    OK(hipsolverSgeqrf(own, m, n, a, m, numbers(n), nullptr, 0, (int*)numbers(1)));
    show(a, m * m * 4);
    OK(hipblasSgeqrf(handle, m, n, a, m, numbers(n), &info));
    show(a, m * m * 4);
    OK(hipsolverDestroy(own));
}

void refused() {
    float* any = numbers(m * n);
    GIVES(rocblas_sgemm(blas, N, N, m, n, k, &one, any, m - 1, any, k, &zero, any, m), rocblas_status_invalid_size);
    GIVES(hipsolverDestroy(nullptr), HIPSOLVER_STATUS_NOT_INITIALIZED);
    GIVES(hipsparseCreateMatDescr(nullptr), HIPSPARSE_STATUS_INVALID_VALUE);
    GIVES(hiprandSetPseudoRandomGeneratorSeed(nullptr, 1), HIPRAND_STATUS_NOT_INITIALIZED);
    hipfftHandle plan;
    GIVES(hipfftPlan1d(&plan, -1, HIPFFT_C2C, 1), HIPFFT_INVALID_SIZE);
}

// Each buffer ends with the last number that is touched, or is not touched at all.
void tight() {
    float* tiny = numbers(1);
    OK(rocblas_sgemm(blas, T, T, m, n, k, &one, numbers(9 * (m - 1) + k), 9, numbers(7 * (k - 1) + n), 7, &one,
                     numbers(11 * (n - 1) + m), 11));
    OK(rocblas_sgemm(blas, N, N, m, n, k, &zero, tiny, m, tiny, k, &zero, numbers(m * n), m));
    OK(rocblas_sgemm(blas, N, N, m, 0, k, &one, tiny, m, tiny, k, &zero, tiny, m));
    OK(rocblas_sgemv(blas, T, m, n, &one, numbers(m * n), m, numbers(3 * (m - 1) + 1), -3, &zero, numbers(n), 1));
    OK(rocblas_sscal(blas, m, &one, tiny, -1));
    OK(rocblas_sspr(blas, rocblas_fill_upper, n, &one, numbers(n), 1, numbers(n * (n + 1) / 2)));
    // One matrix for every batch, and two that lie in buffers of their own.
    float *first = numbers(k * n), *second = (numbers(4096), numbers(k * n));
    OK(rocblas_sgemm_strided_batched(blas, N, N, m, n, k, &one, numbers(m * k), m, 0, std::min(first, second), k,
                                     std::abs(second - first), &zero, numbers(2 * m * n), m, m * n, 2));
}

void short_by_one() {
    OK(rocblas_sgemm(blas, T, N, m, n, k, &one, numbers(9 * (m - 1) + k - 1), 9, numbers(k * n), k, &zero, numbers(m * n), m));
    OK(rocblas_saxpy(blas, m, &one, numbers(m), 1, numbers(2 * m) + 2, -2));
    OK(rocblas_sgemm_strided_batched(blas, N, N, m, n, k, &one, numbers(m * k), m, 0, numbers(k * n), k, 0, &zero,
                                     numbers(2 * m * n), m, m * n, 3));
    hipblasHandle_t handle;
    OK(hipblasCreate(&handle));
    OK(hipblasDcopy(handle, m, (double*)numbers(m), 1, numbers<double>(m), 1));
}

// Two streams each write `rows` rows of one result, the second from row `second` on.
void in_two_streams(int rows, int second) {
    float *a = numbers(m * k), *b = numbers(k * n), *c = numbers(m * n);
    OK(hipDeviceSynchronize());
    for (float* part : {c, c + second}) {
        OK(rocblas_set_stream(blas, new_stream()));
        multiply(a, b, part, rows);
    }
    OK(hipDeviceSynchronize());
}

// Only the second product makes a NaN.
void not_a_number() {
    auto half = rocblas_datatype_f16_r;
    auto *a = numbers<_Float16>(m * k), *b = numbers<_Float16>(k * n), *c = numbers<_Float16>(m * n);
    for (float alpha : {1.0f, NAN}) {
        OK(rocblas_gemm_ex(blas, N, N, m, n, k, &alpha, a, half, m, b, half, k, &zero, c, half, m, c, half, m,
                           rocblas_datatype_f32_r, rocblas_gemm_algo_standard, 0, 0));
    }
    show(c, m * n * 2);
}

int main(int argc, char** argv) {
    std::map<std::string, void (*)()> cases = {
        {"gemm", gemm},
        {"batched", batched},
        {"dot", dot},
        {"pointer-modes", pointer_modes},
        {"hipblas", through_hipblas},
        {"lt", [] { lt_product(m); }},
        {"lt-short", [] { lt_product(m - 1); }},
        {"chosen-solution", chosen_solution},
        {"graph", in_a_graph},
        {"solver", solver},
        {"refused", refused},
        {"tight", tight},
        {"short", short_by_one},
        {"halves", [] { in_two_streams(4, 4); }},
        {"overlap", [] { in_two_streams(5, 3); }},
        {"nan", not_a_number},
    };
    if (argc == 1) return 0;
    OK(rocblas_create_handle(&blas));
    for (int i = 1; i < argc; i++) cases.at(argv[i])();
    OK(rocblas_destroy_handle(blas));
}
