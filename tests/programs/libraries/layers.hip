// MIOpen's layers other than convolutions and recurrent networks.
#include "miopen.h"

const std::vector<int> IMAGE = {2, 4, 4, 4}, CHANNELS = {1, 4, 1, 1};
size_t size;

void activation() {
    Tensor x(IMAGE), y(IMAGE), dy(IMAGE), dx(IMAGE);
    miopenActivationDescriptor_t desc;
    miopenActivationMode_t mode;
    double n[3];
    OK(miopenCreateActivationDescriptor(&desc));
    OK(miopenSetActivationDescriptor(desc, miopenActivationPOWER, 0.5, 2, 3));
    OK(miopenGetActivationDescriptor(desc, &mode, n, n + 1, n + 2));
    OK(miopenActivationForward(handle, desc, &one, T(x), &zero, T(y)));
    OK(miopenActivationBackward(handle, desc, &one, T(y), T(dy), T(x), &zero, T(dx)));
    dx.show();
    OK(miopenDestroyActivationDescriptor(desc));
}

void softmax() {
    Tensor x(IMAGE), y(IMAGE), dx(IMAGE);
    OK(miopenSoftmaxForward(handle, &one, T(x), &zero, T(y)));
    OK(miopenSoftmaxBackward(handle, &one, T(y), T(x), &zero, T(dx)));
    OK(miopenSoftmaxForward_V2(handle, &one, T(dx), &zero, T(y), MIOPEN_SOFTMAX_ACCURATE, MIOPEN_SOFTMAX_MODE_CHANNEL));
    OK(miopenSoftmaxBackward_V2(handle, &one, T(y), T(x), &zero, T(dx), MIOPEN_SOFTMAX_ACCURATE, MIOPEN_SOFTMAX_MODE_CHANNEL));
    dx.show();
    miopenSoftmaxDescriptor_t desc;
    miopenSoftmaxAlgorithm_t algorithm;
    miopenSoftmaxMode_t mode;
    miopenProblem_t problem;
    float n[2];
    OK(miopenCreateSoftmaxDescriptor(&desc));
    OK(miopenSetSoftmaxDescriptor(desc, 1, 0, MIOPEN_SOFTMAX_LOG, MIOPEN_SOFTMAX_MODE_CHANNEL));
    OK(miopenGetSoftmaxDescriptor(desc, n, n + 1, &algorithm, &mode));
    OK(miopenCreateSoftmaxProblem(&problem, desc, miopenProblemDirectionForward));
}

void pooling() {
    Tensor x(IMAGE), y({2, 4, 2, 2}), dx(IMAGE);
    miopenPoolingDescriptor_t desc;
    miopenPoolingMode_t mode;
    miopenIndexType_t type;
    miopenPoolingWorkspaceIndexMode_t index;
    int n[8], twos[] = {2, 2}, zeros[] = {0, 0};
    OK(miopenCreatePoolingDescriptor(&desc));
    OK(miopenSet2dPoolingDescriptor(desc, miopenPoolingAverage, 3, 3, 1, 1, 1, 1));
    OK(miopenGet2dPoolingDescriptor(desc, &mode, n, n + 1, n + 2, n + 3, n + 4, n + 5));
    OK(miopenSetNdPoolingDescriptor(desc, miopenPoolingMax, 2, twos, zeros, twos));
    OK(miopenGetNdPoolingDescriptor(desc, 2, &mode, n, n + 1, n + 3, n + 5));
    OK(miopenSetPoolingIndexType(desc, miopenIndexUint16));
    OK(miopenSetPoolingWorkSpaceIndexMode(desc, miopenPoolingWorkspaceIndexMask));
    OK(miopenGetPoolingIndexType(desc, &type));
    OK(miopenGetPoolingWorkSpaceIndexMode(desc, &index));
    OK(miopenGetPoolingForwardOutputDim(desc, x.desc, n, n + 1, n + 2, n + 3));
    OK(miopenGetPoolingNdForwardOutputDim(desc, x.desc, 4, n));
    OK(miopenPoolingGetWorkSpaceSize(y.desc, &size));
    OK(miopenPoolingGetWorkSpaceSizeV2(desc, y.desc, &size));
    void* mask = room(size);
    OK(miopenPoolingForward(handle, desc, &one, T(x), &zero, T(y), true, mask, size));
    OK(miopenPoolingBackward(handle, desc, &one, T(y), T(y), T(x), &zero, T(dx), mask));
    dx.show();
    OK(miopenDestroyPoolingDescriptor(desc));
}

void lrn() {
    Tensor x(IMAGE), y(IMAGE), dx(IMAGE);
    miopenLRNDescriptor_t desc;
    miopenLRNMode_t mode;
    unsigned window;
    double n[3];
    OK(miopenCreateLRNDescriptor(&desc));
    OK(miopenSetLRNDescriptor(desc, miopenLRNCrossChannel, 3, 0.01, 0.75, 2));
    OK(miopenGetLRNDescriptor(desc, &mode, &window, n, n + 1, n + 2));
    OK(miopenLRNGetWorkSpaceSize(y.desc, &size));
    void* scales = room(size);
    OK(miopenLRNForward(handle, desc, &one, T(x), &zero, T(y), true, scales));
    OK(miopenLRNBackward(handle, desc, &one, T(y), T(y), T(x), &zero, T(dx), scales));
    dx.show();
    OK(miopenDestroyLRNDescriptor(desc));
}

void batch_norm() {
    Tensor x(IMAGE), y(IMAGE), dx(IMAGE), scale(CHANNELS), bias(CHANNELS), mean(CHANNELS), variance(CHANNELS), ds(CHANNELS), db(CHANNELS);
    auto mode = miopenBNSpatial;
    auto c = scale.desc;
    void *m = mean.data, *v = variance.data, *none = nullptr;
    miopenActivationDescriptor_t relu;
    OK(miopenCreateActivationDescriptor(&relu));
    OK(miopenSetActivationDescriptor(relu, miopenActivationRELU, 0, 0, 0));
    OK(miopenDeriveBNTensorDescriptor(c, x.desc, mode));
    auto check = [](bool ran, const Tensor& result) { if (ran) result.show(); };
#define FORWARD handle, mode, &one, &zero, T(x), T(y)
#define BACKWARD handle, mode, &one, &zero, &one, &zero, T(x), T(y), T(dx)
    check(TRY(miopenBatchNormalizationForwardTraining(FORWARD, c, scale.data, bias.data, 0.1, none, none, 1e-5, m, v)), y);
    check(TRY(miopenBatchNormalizationForwardTraining_V2(FORWARD, c, c, c, c, scale.data, bias.data, 0.1, none, none, 1e-4, m, v)), y);
    check(TRY(miopenBatchNormForwardTrainingActivation(FORWARD, c, c, c, c, scale.data, bias.data, 0.1, none, none, 1e-5, m, v, relu)), y);
    check(TRY(miopenBatchNormalizationForwardInference(FORWARD, c, scale.data, bias.data, m, v, 1e-5)), y);
    check(TRY(miopenBatchNormalizationForwardInference_V2(FORWARD, c, c, c, c, scale.data, bias.data, m, v, 1e-4)), y);
    check(TRY(miopenBatchNormForwardInferenceActivation(FORWARD, c, c, c, c, scale.data, bias.data, m, v, 1e-5, relu)), y);
    check(TRY(miopenBatchNormalizationBackward(BACKWARD, c, scale.data, ds.data, db.data, 1e-5, m, v)), dx);
    check(TRY(miopenBatchNormalizationBackward_V2(BACKWARD, c, c, c, c, bias.data, ds.data, db.data, 1e-5, m, v)), dx);
    check(TRY(miopenBatchNormBackwardActivation(BACKWARD, c, c, c, c, scale.data, bias.data, ds.data, db.data, 1e-5, m, v, relu)), dx);
}

void layer_norm() {
    Tensor x({2, 32}), y({2, 32}), dx({2, 32}), w({32}), b({32}), dw({32}), db({32}), mean({2}), rstd({2});
    auto mode = MIOPEN_WEIGHT_BIAS;
    OK(miopenLayerNormForward(handle, mode, T(x), T(w), T(b), 1e-5, 1, T(y), T(mean), T(rstd)));
    OK(miopenGetLayerNormBackwardWorkspaceSize(handle, mode, y.desc, x.desc, w.desc, mean.desc, rstd.desc, 1, dx.desc, dw.desc, db.desc, &size));
    OK(miopenLayerNormBackward(handle, mode, room(size), size, T(y), T(x), T(w), T(mean), T(rstd), 1, T(dx), T(dw), T(db)));
    OK(miopenAddLayerNormForward(handle, MIOPEN_WEIGHT_BIAS_FUSED_ADD, T(x), T(dx), T(dw), T(db), 1e-5, 1, T(y), T(mean), T(rstd)));
    y.show();
    OK(miopenT5LayerNormForward(handle, MIOPEN_WEIGHT_BIAS_T5, T(x), T(w), 1e-5, T(y), T(rstd)));
    OK(miopenGetT5LayerNormBackwardWorkspaceSize(handle, MIOPEN_WEIGHT_BIAS_T5, y.desc, x.desc, w.desc, rstd.desc, dx.desc, dw.desc, &size));
    OK(miopenT5LayerNormBackward(handle, MIOPEN_WEIGHT_BIAS_T5, room(size), size, T(y), T(x), T(w), T(rstd), T(dx), T(dw)));
    dx.show();
    Tensor image({32, 2, 2}), normal({32, 2, 2}), gain({2}), shift({2}), means({32, 1}), spreads({32, 1});
    if (TRY(miopenGroupNormForward(handle, mode, T(image), T(gain), T(shift), 1, 1e-5, T(normal), T(means), T(spreads)))) normal.show();
}

void tensors() {
    Tensor a(IMAGE), b(CHANNELS), c(IMAGE);
    float half = 0.5, two = 2;
    OK(miopenOpTensor(handle, miopenTensorOpMul, &half, T(a), &two, T(b), &one, T(c)));
    c.show();
}

void reshaping() {
    Tensor a(IMAGE, miopenHalf), c(IMAGE, miopenHalf), x({2, 4}), cos({4}), sin({4}), y({2, 4}), halved({1, 4});
    _Float16 alpha = 0.5, beta = 3;
    OK(miopenTransformTensor(handle, &alpha, T(a), &beta, T(c)));
    c.show();
    OK(miopenRoPEForward(handle, T(x), T(cos), T(sin), T(y)));
    OK(miopenRoPEBackward(handle, T(y), T(cos), T(sin), T(x)));
    if (TRY(miopenGLUForward(handle, T(x), T(halved), 0))) TRY(miopenGLUBackward(handle, T(x), T(halved), T(y), 0));
    y.show();
    Tensor left({2, 1 << 18}), whole({2, 1 << 19});
    miopenTensorDescriptor_t parts[] = {left.desc, left.desc};
    const void* data[] = {left.data, left.data};
    if (TRY(miopenCatForward(handle, 2, parts, data, T(whole), 1))) digest((char*)whole.data + left.size, 256);
    Tensor index({2}, miopenInt32), dx({4, 4}), error({1}, miopenInt32);
    int dims[] = {0}, slices[] = {1, 0, 4, 1};
    OK(miopenGetGetitemWorkspaceSize(handle, 1, &index.desc, &size));
    if (TRY(miopenGetitemBackward(handle, room(size), size, T(y), 1, &index.desc, &index.data, T(dx), T(error), 1, dims, 1, slices, 0))) dx.show();
}

void reduction() {
    Tensor a({2, 4, 8}, miopenDouble), c({2, 4, 1}, miopenDouble);
    miopenReduceTensorDescriptor_t desc;
    miopenReduceTensorOp_t operation;
    miopenDataType_t type;
    miopenNanPropagation_t nans;
    miopenReduceTensorIndices_t indices;
    miopenIndicesType_t index_type;
    double alpha = 0.375, beta = 0;
    OK(miopenCreateReduceTensorDescriptor(&desc));
    OK(miopenSetReduceTensorDescriptor(desc, MIOPEN_REDUCE_TENSOR_ADD, miopenDouble, MIOPEN_PROPAGATE_NAN, MIOPEN_REDUCE_TENSOR_NO_INDICES, MIOPEN_32BIT_INDICES));
    OK(miopenGetReduceTensorDescriptor(desc, &operation, &type, &nans, &indices, &index_type));
    OK(miopenGetReductionIndicesSize(handle, desc, a.desc, c.desc, &size));
    OK(miopenGetReductionWorkspaceSize(handle, desc, a.desc, c.desc, &size));
    if (TRY(miopenReduceTensor(handle, desc, nullptr, 0, room(size), size, &alpha, T(a), &beta, T(c)))) c.show();
    OK(miopenDestroyReduceTensorDescriptor(desc));
    Tensor x({8, 4}), y({4}), where({4}, miopenInt32), rows({2, 512}), kth({2}), places({2}, miopenInt64);
    OK(miopenGetReduceCalculationWorkspaceSize(handle, x.desc, 0, MIOPEN_REDUCE_CALCULATION_SUM, y.desc, &size));
    OK(miopenReduceCalculationForward(handle, MIOPEN_REDUCE_CALCULATION_PROPAGATE_NAN, room(size), size, T(x), 0, MIOPEN_REDUCE_CALCULATION_SUM, T(y)));
    y.show();
    if (TRY(miopenReduceExtremeForward(handle, T(x), 0, MIOPEN_REDUCE_EXTREME_MAX, T(y), T(where)))) where.show();
    if (TRY(miopenKthvalueForward(handle, T(rows), T(kth), places.desc, (size_t*)places.data, 3, 1, false))) kth.show();
}

void dropout() {
    Tensor x(IMAGE), y(IMAGE);
    miopenDropoutDescriptor_t desc;
    miopenRNGType_t generator = MIOPEN_RNG_PSEUDO_XORWOW;
    float rate;
    unsigned long long seed;
    bool flags[2];
    OK(miopenCreateDropoutDescriptor(&desc));
    OK(miopenDropoutGetStatesSize(handle, &size));
    void *states = room(size), *reported;
    OK(miopenSetDropoutDescriptor(desc, handle, 0.5, states, size, 42, false, false, generator));
    OK(miopenGetDropoutDescriptor(desc, handle, &rate, &reported, &seed, flags, flags + 1, &generator));
    OK(miopenRestoreDropoutDescriptor(desc, handle, 0.25, states, size, 42, false, false, generator));
    OK(miopenDropoutGetReserveSpaceSize(x.desc, &size));
    void* mask = room(size);
    OK(miopenDropoutForward(handle, desc, x.desc, T(x), T(y), mask, size));
    OK(miopenDropoutBackward(handle, desc, x.desc, T(y), T(x), mask, size));
    x.show();
    OK(miopenDestroyDropoutDescriptor(desc));
}

void losses() {
    Tensor x({4, 4}), target({4, 4}), loss({1}), dx({4, 4}), classes({4}, miopenInt64), weights({4}), dw({4});
    auto sum = MIOPEN_LOSS_REDUCTION_SUM;
    OK(miopenGetSoftMarginLossForwardWorkspaceSize(handle, x.desc, target.desc, loss.desc, sum, &size));
    OK(miopenSoftMarginLossForward(handle, T(x), T(target), T(loss), sum, room(size), size));
    OK(miopenSoftMarginLossBackward(handle, T(x), T(target), T(target), T(dx), MIOPEN_LOSS_REDUCTION_NONE));
    dx.show();
    OK(miopenGetMultiMarginLossForwardWorkspaceSize(handle, x.desc, classes.desc, weights.desc, loss.desc, 1, 0.5, sum, &size));
    if (size != size_t(-1)) TRY(miopenMultiMarginLossForward(handle, T(x), T(classes), T(weights), T(loss), 1, 0.5, sum, room(size), size));
    loss.show();
    OK(miopenGetPReLUBackwardWorkspaceSize(handle, x.desc, weights.desc, &size));
    OK(miopenPReLUBackward(handle, room(size), size, T(x), T(weights), T(target), T(dx), T(dw)));
    dw.show();
}

void optimisers() {
    Tensor p({8}), g({8}), m({8}), v({8}), out({8});
#define NONE nullptr, nullptr
    OK(miopenFusedAdam(handle, T(p), T(g), T(m), T(v), NONE, NONE, 1, 0.01, 0.9, 0.99, 0.1, 1e-8, false, false, true, NONE, NONE));
    OK(miopenFusedAdamWithOutput(handle, T(p), T(out), NONE, T(g), T(m), T(m), T(v), T(v), NONE, NONE, NONE, NONE, 2, 0.01, 0.9, 0.99, 0.1, 1e-8,
                                 false, true, false, NONE, NONE));
    OK(miopenTransformersAdamW(handle, T(out), T(g), T(m), T(v), NONE, 3, 0.01, 0.9, 0.99, 0.1, 1e-8, true, NONE, NONE));
    OK(miopenTransformersAdamWWithOutput(handle, T(out), T(p), NONE, T(g), T(m), T(m), T(v), T(v), NONE, NONE, 4, 0.01, 0.9, 0.99, 0.1, 1e-8, -1,
                                         true, NONE, NONE));
    p.show();
}

int main(int argc, char** argv) {
    return run_cases(argc, argv, {{"activation", activation}, {"softmax", softmax}, {"pooling", pooling}, {"lrn", lrn}, {"batch-norm", batch_norm},
                                  {"layer-norm", layer_norm}, {"tensors", tensors}, {"reshaping", reshaping}, {"reduction", reduction},
                                  {"dropout", dropout}, {"losses", losses}, {"optimisers", optimisers}});
}
