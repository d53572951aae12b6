// Gives MIOpen two fusion plans, of which it runs one, and a graph through its graph API.
#define MIOPEN_BETA_API
#include <miopen/miopen.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call) \
    if (call) std::fprintf(stderr, "failed: %s\n", #call), std::exit(1)

static miopenHandle_t handle;

static miopenTensorDescriptor_t tensor(miopenDataType_t type, int n, int c, int h, int w) {
    miopenTensorDescriptor_t made;
    CHECK(miopenCreateTensorDescriptor(&made) || miopenSet4dTensorDescriptor(made, type, n, c, h, w));
    return made;
}

// No solver fuses a convolution of doubles.
static void refused_plan() {
    miopenFusionPlanDescriptor_t plan;
    miopenConvolutionDescriptor_t convolution;
    miopenFusionOpDescriptor_t op;
    CHECK(miopenCreateConvolutionDescriptor(&convolution));
    CHECK(miopenInitConvolutionDescriptor(convolution, miopenConvolution, 1, 0, 2, 1, 1, 2));
    CHECK(miopenCreateFusionPlan(&plan, miopenVerticalFusion, tensor(miopenDouble, 2, 3, 9, 9)));
    CHECK(miopenCreateOpConvForward(plan, &op, convolution, tensor(miopenDouble, 8, 3, 3, 3)));
    CHECK(miopenCreateOpBiasForward(plan, &op, tensor(miopenDouble, 1, 8, 1, 1)));
    CHECK(miopenCreateOpActivationForward(plan, &op, miopenActivationLEAKYRELU));
    CHECK(miopenCompileFusionPlan(handle, plan) == miopenStatusSuccess);
    // What MIOpen itself makes of the shapes.
    int n, c, h, w;
    CHECK(miopenGetConvolutionForwardOutputDim(convolution, tensor(miopenDouble, 2, 3, 9, 9), tensor(miopenDouble, 8, 3, 3, 3), &n, &c, &h, &w));
    std::printf("f64[%d,%d,%d,%d]\n", n, c, h, w);
    CHECK(miopenDestroyFusionPlan(plan));
}

static void executed_plan() {
    miopenFusionPlanDescriptor_t plan;
    miopenFusionOpDescriptor_t norm, activation;
    miopenOperatorArgs_t args;
    miopenTensorDescriptor_t shape = tensor(miopenFloat, 1, 4, 8, 8);
    float *data, one = 1, zero = 0;
    CHECK(hipMalloc(reinterpret_cast<void**>(&data), 4096) || hipMemset(data, 0, 4096));
    CHECK(miopenCreateFusionPlan(&plan, miopenVerticalFusion, shape));
    CHECK(miopenCreateOpBatchNormInference(plan, &norm, miopenBNSpatial, tensor(miopenFloat, 1, 4, 1, 1)));
    CHECK(miopenCreateOpActivationForward(plan, &activation, miopenActivationRELU));
    CHECK(miopenCompileFusionPlan(handle, plan) || miopenCreateOperatorArgs(&args));
    CHECK(miopenSetOpArgsBatchNormInference(args, norm, &one, &zero, data, data, data, data, 1e-5));
    CHECK(miopenSetOpArgsActivForward(args, activation, &one, &zero, 0, 0, 0));
    for (int round = 0; round < 2; round++) CHECK(miopenExecuteFusionPlan(handle, plan, shape, data, shape, data + 512, args));
    CHECK(hipDeviceSynchronize());
}

struct Descriptor {
    miopenBackendDescriptor_t raw;

    Descriptor(miopenBackendDescriptorType_t type) { CHECK(miopenBackendCreateDescriptor(type, &raw)); }

    template <class T>
    Descriptor& set(miopenBackendAttributeName_t name, miopenBackendAttributeType_t type, std::vector<T> values) {
        CHECK(miopenBackendSetAttribute(raw, name, type, values.size(), values.data()));
        return *this;
    }

    miopenBackendDescriptor_t finalized() {
        CHECK(miopenBackendFinalize(raw));
        return raw;
    }
};

#define SET(name, type, T, ...) set<T>(MIOPEN_ATTR_##name, MIOPEN_TYPE_##type, {__VA_ARGS__})
#define CHILD(name, ...) SET(name, BACKEND_DESCRIPTOR, miopenBackendDescriptor_t, __VA_ARGS__)

static miopenBackendDescriptor_t matrix(int64_t uid, int64_t rows, int64_t columns, bool is_virtual = false) {
    return Descriptor(MIOPEN_BACKEND_TENSOR_DESCRIPTOR)
        .SET(TENSOR_UNIQUE_ID, INT64, int64_t, uid)
        .SET(TENSOR_DATA_TYPE, DATA_TYPE, miopenDataType_t, miopenHalf)
        .SET(TENSOR_DIMENSIONS, INT64, int64_t, 1, rows, columns)
        .SET(TENSOR_STRIDES, INT64, int64_t, rows * columns, columns, 1)
        .SET(TENSOR_IS_VIRTUAL, BOOLEAN, char, is_virtual)
        .finalized();
}

static void graph() {
    auto product = matrix(3, 16, 8, true);
    auto matmul = Descriptor(MIOPEN_BACKEND_MATMUL_DESCRIPTOR).SET(MATMUL_COMP_TYPE, DATA_TYPE, miopenDataType_t, miopenHalf).finalized();
    auto tanh = Descriptor(MIOPEN_BACKEND_POINTWISE_DESCRIPTOR)
                    .SET(POINTWISE_MODE, POINTWISE_MODE, miopenPointwiseMode_t, MIOPEN_POINTWISE_TANH_FWD)
                    .SET(POINTWISE_MATH_PREC, DATA_TYPE, miopenDataType_t, miopenFloat)
                    .finalized();
    auto first = Descriptor(MIOPEN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                     .CHILD(OPERATION_MATMUL_ADESC, matrix(1, 16, 32))
                     .CHILD(OPERATION_MATMUL_BDESC, matrix(2, 32, 8))
                     .CHILD(OPERATION_MATMUL_CDESC, product)
                     .CHILD(OPERATION_MATMUL_DESC, matmul)
                     .finalized();
    auto second = Descriptor(MIOPEN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                      .CHILD(OPERATION_POINTWISE_PW_DESCRIPTOR, tanh)
                      .CHILD(OPERATION_POINTWISE_XDESC, product)
                      .CHILD(OPERATION_POINTWISE_YDESC, matrix(4, 16, 8))
                      .finalized();
    Descriptor whole(MIOPEN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    whole.SET(OPERATIONGRAPH_HANDLE, HANDLE, miopenHandle_t, handle).CHILD(OPERATIONGRAPH_OPS, first, second);
    // Whether MIOpen has an engine for it does not matter here.
    miopenBackendFinalize(whole.raw);
}

int main() {
    CHECK(miopenCreate(&handle));
    refused_plan();
    executed_plan();
    graph();
}
