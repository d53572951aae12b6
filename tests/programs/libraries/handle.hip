// MIOpen's handle, its descriptors, and calls whose nested HIP calls touch the program's own memory.
#include "miopen.h"

void settings() {
    hipStream_t stream = new_stream(), seen;
    miopenHandle_t second;
    size_t version[3];
    OK(miopenGetVersion(version, version + 1, version + 2));
    puts(miopenGetErrorString(miopenStatusBadParm));
    OK(miopenCreateWithStream(&second, stream));
    OK(miopenSetStream(handle, stream));
    OK(miopenGetStream(second, &seen));
    miopenTuningPolicy_t policy;
    OK(miopenSetTuningPolicy(second, miopenTuningPolicyNone));
    OK(miopenGetTuningPolicy(second, &policy));
    OK(miopenEnableProfiling(second, true));
    Tensor y({1, 2, 4, 4});
    float half = 0.5, time;
    OK(miopenScaleTensor(second, T(y), &half));
    OK(miopenGetKernelTime(second, &time));
    CHECK(hipStreamSynchronize(seen));
    y.show();
    OK(miopenSetStream(handle, nullptr));
    OK(miopenDestroy(second));
}

void descriptors() {
    miopenTensorDescriptor_t desc;
    miopenDataType_t type;
    int n[8], dims[] = {32, 64, 56, 56}, strides[4];
    size_t wide[] = {2, 3}, wide_strides[] = {8, 1};
    OK(miopenCreateTensorDescriptor(&desc));
    OK(miopenSet4dTensorDescriptor(desc, miopenHalf, 32, 64, 56, 56));
    OK(miopenGet4dTensorDescriptor(desc, &type, n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7));
    OK(miopenSet4dTensorDescriptorEx(desc, miopenFloat, 1, 2, 3, 4, 48, 24, 8, 1));
    OK(miopenSetNdTensorDescriptorWithLayout(desc, miopenBFloat16, miopenTensorNHWC, dims, 4));
    OK(miopenGetTensorDescriptor(desc, &type, dims, strides));
    OK(miopenSetTensorDescriptorV2(desc, miopenInt8, 2, wide, wide_strides));
    OK(miopenGetTensorDescriptorSize(desc, n));
    OK(miopenSetTensorCastType(desc, miopenFloat8_fnuz));
    OK(miopenDestroyTensorDescriptor(desc));
}

// These take a scalar of the tensor's own type.
void scalars() {
    Tensor y({1, 2, 4, 4}, miopenHalf);
    _Float16 value[] = {2.5, -1};
    OK(miopenSetTensor(handle, T(y), value));
    y.show();
}

// A pool that MIOpen fills, and that the program then draws from.
void allocator() {
    static std::vector<void*> pool;
    auto allocate = [](void* context, size_t size) {
        EXPECT(context == &one);
        return room(size + 4096);
    };
    OK(miopenSetAllocator(handle, allocate, [](void*, void* memory) { pool.push_back(memory); }, &one));
    Tensor x({1, 2, 4, 4}), w({2, 2, 1, 1});
    miopenConvolutionDescriptor_t conv;
    miopenProblem_t problem;
    miopenSolution_t solution;
    size_t found;
    OK(miopenCreateConvolutionDescriptor(&conv));
    OK(miopenInitConvolutionDescriptor(conv, miopenConvolution, 0, 0, 1, 1, 1, 1));
    OK(miopenCreateConvProblem(&problem, conv, miopenProblemDirectionForward));
    for (auto id : {miopenTensorConvolutionX, miopenTensorConvolutionY}) OK(miopenSetProblemTensorDescriptor(problem, id, x.desc));
    OK(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionW, w.desc));
    OK(miopenFindSolutions(handle, problem, nullptr, &solution, &found, 1));
    EXPECT(!pool.empty());
    int* reused = upload(7, (int*)pool.back());
    mix<<<1, N>>>(reused, reused, 1);
    show("from the pool", reused);
}

// With profiling on, MIOpen waits for its kernel. That wait is the first to prove that the earlier copy has arrived.
void nested_wait() {
    int *device = upload(3), *pinned = pinned_ints();
    Tensor y({1, 2, 4, 4});
    mix<<<1, N>>>(device, device, 5);
    CHECK(hipMemcpyAsync(pinned, device, BYTES, hipMemcpyDeviceToHost));
    OK(miopenEnableProfiling(handle, true));
    OK(miopenScaleTensor(handle, T(y), &one));
    OK(miopenEnableProfiling(handle, false));
    print("copied", pinned);
}

void managed() {
    Tensor y({1, 2, 4, 4});
    float *shared, factor = 3;
    CHECK(hipMallocManaged(&shared, y.size));
    for (bool waits_inside : {false, true}) {
        for (size_t i = 0; i < y.size / 4; i++) shared[i] = i + 0.3 + waits_inside;
        OK(miopenEnableProfiling(handle, waits_inside));
        OK(miopenScaleTensor(handle, y.desc, shared, &factor));
        CHECK(hipDeviceSynchronize());
        printf("%g\n", shared[5]);
    }
}

// MIOpen refuses a convolution for which no Find has run.
void gives_up() {
    Tensor x({1, 2, 4, 4}), w({2, 2, 1, 1}), y({1, 2, 4, 4});
    miopenConvolutionDescriptor_t conv;
    OK(miopenCreateConvolutionDescriptor(&conv));
    OK(miopenInitConvolutionDescriptor(conv, miopenConvolution, 0, 0, 1, 1, 1, 1));
    OK(miopenConvolutionForward(handle, &one, T(x), T(w), conv, miopenConvolutionFwdAlgoDirect, &zero, T(y), nullptr, 0));
}

void faults() {
    Tensor y({1, 2, 4, 4});
    OK(miopenScaleTensor(handle, y.desc, (void*)0x1000, &one));
    CHECK(hipDeviceSynchronize());
}

int main(int argc, char** argv) {
    return run_cases(argc, argv, {{"settings", settings}, {"descriptors", descriptors}, {"scalars", scalars}, {"allocator", allocator},
                                  {"nested-wait", nested_wait}, {"managed", managed}, {"gives-up", gives_up}, {"faults", faults}});
}
