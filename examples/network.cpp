// A small network's inference on MIOpen, labelled with roctx: a convolution, then batch norm and ReLU fused.
//     hipcc examples/network.cpp -o network -lMIOpen -lroctx64
// Debian's MIOpen lacks its Winograd kernels, so run it there with MIOPEN_DEBUG_CONV_WINOGRAD=0.
#include <hip/hip_runtime_api.h>
#include <miopen/miopen.h>
#include <roctracer/roctx.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define CHECK(call)                                              \
    if (int status = (call)) {                                   \
        std::fprintf(stderr, "%s: status %d\n", #call, status);  \
        std::exit(1);                                            \
    }

constexpr int CHANNELS = 8, SIDE = 8, BATCHES = 3;
const float ONE = 1, ZERO = 0;

struct Range {
    explicit Range(const std::string& name) { roctxRangePushA(name.c_str()); }
    ~Range() { roctxRangePop(); }
};

struct Tensor {
    miopenTensorDescriptor_t shape;
    std::vector<float> host;
    void* device;

    Tensor(int n, int c, int side, float value) : host(n * c * side * side, value) {
        CHECK(miopenCreateTensorDescriptor(&shape));
        CHECK(miopenSet4dTensorDescriptor(shape, miopenFloat, n, c, side, side));
        CHECK(hipMalloc(&device, bytes()));
        CHECK(hipMemcpy(device, host.data(), bytes(), hipMemcpyHostToDevice));
    }

    ~Tensor() {
        CHECK(hipFree(device));
        CHECK(miopenDestroyTensorDescriptor(shape));
    }

    size_t bytes() const { return host.size() * sizeof(float); }
};

struct Network {
    Tensor input{1, CHANNELS, SIDE, 1}, features{1, CHANNELS, SIDE, 0}, output{1, CHANNELS, SIDE, 0};
    Tensor weights{CHANNELS, CHANNELS, 3, 0.125}, ones{1, CHANNELS, 1, 1}, zeros{1, CHANNELS, 1, 0};
    hipStream_t stream;
    miopenHandle_t miopen;
    miopenConvolutionDescriptor_t convolution;
    miopenFusionPlanDescriptor_t plan;
    miopenOperatorArgs_t arguments;
    miopenConvSolution_t solution;
    void* workspace;

    Network() {
        Range range("set up");
        CHECK(hipStreamCreate(&stream));
        CHECK(miopenCreateWithStream(&miopen, stream));
        CHECK(miopenCreateConvolutionDescriptor(&convolution));
        CHECK(miopenInitConvolutionDescriptor(convolution, miopenConvolution, 1, 1, 1, 1, 1, 1));
        choose_solver();
        fuse();
    }

    ~Network() {
        CHECK(hipFree(workspace));
        CHECK(miopenDestroyOperatorArgs(arguments));
        CHECK(miopenDestroyFusionPlan(plan));
        CHECK(miopenDestroyConvolutionDescriptor(convolution));
        CHECK(miopenDestroy(miopen));
        CHECK(hipStreamDestroy(stream));
    }

    void choose_solver() {
        size_t count;
        CHECK(miopenConvolutionForwardGetSolution(miopen, weights.shape, input.shape, convolution, features.shape, 1, &count, &solution));
        CHECK(miopenConvolutionForwardCompileSolution(miopen, weights.shape, input.shape, convolution, features.shape, solution.solution_id));
        CHECK(hipMalloc(&workspace, solution.workspace_size));
    }

    void fuse() {
        miopenFusionOpDescriptor_t norm, relu;
        CHECK(miopenCreateFusionPlan(&plan, miopenVerticalFusion, features.shape));
        CHECK(miopenCreateOpBatchNormInference(plan, &norm, miopenBNSpatial, ones.shape));
        CHECK(miopenCreateOpActivationForward(plan, &relu, miopenActivationRELU));
        CHECK(miopenCompileFusionPlan(miopen, plan));
        CHECK(miopenCreateOperatorArgs(&arguments));
        CHECK(miopenSetOpArgsBatchNormInference(arguments, norm, &ONE, &ZERO, ones.device, zeros.device, zeros.device, ones.device, 0));
        CHECK(miopenSetOpArgsActivForward(arguments, relu, &ONE, &ZERO, 0, 0, 0));
    }

    void upload(float value) {
        Range range("upload");
        input.host.assign(input.host.size(), value);
        CHECK(hipMemcpyAsync(input.device, input.host.data(), input.bytes(), hipMemcpyHostToDevice, stream));
    }

    void forward() {
        Range range("forward");
        CHECK(miopenConvolutionForwardImmediate(miopen, weights.shape, weights.device, input.shape, input.device, convolution,
                                                features.shape, features.device, workspace, solution.workspace_size, solution.solution_id));
        CHECK(miopenExecuteFusionPlan(miopen, plan, features.shape, features.device, output.shape, output.device, arguments));
        CHECK(hipStreamSynchronize(stream));
    }

    float download() {
        Range range("download");
        CHECK(hipMemcpy(output.host.data(), output.device, output.bytes(), hipMemcpyDeviceToHost));
        return output.host[SIDE + 1];
    }
};

int main() {
    Network network;
    for (int batch = 1; batch <= BATCHES; batch++) {
        Range range("batch " + std::to_string(batch));
        network.upload(batch);
        network.forward();
        std::printf("batch %d: %g\n", batch, network.download());
        roctxMarkA("result ready");
    }
}
