// Several operations in one: fusion plans, fused problems and the graph API.
#include "miopen.h"

struct Plan {
    miopenFusionPlanDescriptor_t plan;
    miopenOperatorArgs_t args;
    Tensor x{{2, 4, 4, 4}}, y{{2, 4, 4, 4}}, scale{{1, 4, 1, 1}}, bias{{1, 4, 1, 1}}, mean{{1, 4, 1, 1}}, variance{{1, 4, 1, 1}};
    miopenFusionOpDescriptor_t first, second, activation;

    Plan() {
        OK(miopenCreateFusionPlan(&plan, miopenVerticalFusion, x.desc));
        OK(miopenCreateOperatorArgs(&args));
    }

    void activate() {
        OK(miopenCreateOpActivationForward(plan, &activation, miopenActivationRELU));
        OK(miopenSetOpArgsActivForward(args, activation, &one, &zero, 0.5, 0, 0));
    }

    ~Plan() {
        y.show();
        OK(miopenDestroyOperatorArgs(args));
        OK(miopenDestroyFusionPlan(plan));
    }
};

void inference() {
    Plan p;
    OK(miopenCreateOpBatchNormInference(p.plan, &p.first, miopenBNSpatial, p.scale.desc));
    OK(miopenSetOpArgsBatchNormInference(p.args, p.first, &one, &zero, p.scale.data, p.bias.data, p.mean.data, p.variance.data, 1e-5));
    p.activate();
    OK(miopenFusionPlanGetOp(p.plan, 1, &p.second));
    OK(miopenCompileFusionPlan(handle, p.plan));
    size_t size;
    TRY(miopenFusionPlanGetWorkSpaceSize(handle, p.plan, &size, miopenConvolutionFwdAlgoDirect));
    OK(miopenExecuteFusionPlan(handle, p.plan, T(p.x), T(p.y), p.args));
}

void training() {
    Plan p, back;
    OK(miopenCreateOpBatchNormForward(p.plan, &p.first, miopenBNSpatial, true));
    OK(miopenSetOpArgsBatchNormForward(p.args, p.first, &one, &zero, p.scale.data, p.bias.data, p.mean.data, p.variance.data, back.mean.data,
                                       back.variance.data, 0.1, 1e-5));
    p.activate();
    if (TRY(miopenCompileFusionPlan(handle, p.plan))) TRY(miopenExecuteFusionPlan_v2(handle, p.plan, T(p.x), T(p.y), p.args, nullptr, 0));
    OK(miopenCreateOpBatchNormBackward(back.plan, &back.first, miopenBNSpatial));
    OK(miopenCreateOpActivationBackward(back.plan, &back.second, miopenActivationRELU));
    OK(miopenSetOpArgsBatchNormBackward(back.args, back.first, &one, &zero, p.x.data, p.scale.data, p.bias.data, back.scale.data,
                                        back.bias.data, p.mean.data, p.variance.data));
    OK(miopenSetOpArgsActivBackward(back.args, back.second, &one, &zero, p.y.data, nullptr, 0.5, 0, 0));
}

void convolution() {
    Plan p;
    Tensor w({4, 4, 3, 3});
    miopenConvolutionDescriptor_t conv;
    miopenConvFwdAlgorithm_t algorithms[4];
    miopenActivationDescriptor_t activation;
    int count;
    size_t size;
    OK(miopenCreateConvolutionDescriptor(&conv));
    OK(miopenInitConvolutionDescriptor(conv, miopenConvolution, 1, 1, 1, 1, 1, 1));
    OK(miopenCreateOpConvForward(p.plan, &p.first, conv, w.desc));
    OK(miopenCreateOpBiasForward(p.plan, &p.second, p.bias.desc));
    OK(miopenSetOpArgsConvForward(p.args, p.first, &one, &zero, w.data));
    OK(miopenSetOpArgsBiasForward(p.args, p.second, &one, &zero, p.bias.data));
    p.activate();
    TRY(miopenFusionPlanConvolutionGetAlgo(p.plan, 4, &count, algorithms));
    TRY(miopenFusionPlanConvolutionSetAlgo(p.plan, miopenConvolutionFwdAlgoDirect));
    if (TRY(miopenCompileFusionPlan(handle, p.plan))) {
        OK(miopenFusionPlanGetWorkSpaceSize(handle, p.plan, &size, miopenConvolutionFwdAlgoDirect));
        OK(miopenExecuteFusionPlan_v2(handle, p.plan, T(p.x), T(p.y), p.args, room(size), size));
    }
    OK(miopenCreateActivationDescriptor(&activation));
    OK(miopenSetActivationDescriptor(activation, miopenActivationRELU, 0, 0, 0));
    TRY(miopenConvolutionBiasActivationForward(handle, &one, T(p.x), T(w), conv, miopenConvolutionFwdAlgoDirect, nullptr, 0, &zero, T(p.y),
                                               T(p.bias), activation, T(p.y)));
    miopenProblem_t problems[3];
    OK(miopenCreateConvProblem(problems, conv, miopenProblemDirectionForward));
    OK(miopenCreateBiasProblem(problems + 1, miopenProblemDirectionForward));
    OK(miopenCreateActivationProblem(problems + 2, activation, miopenProblemDirectionForward));
    OK(miopenSetProblemTensorDescriptor(problems[0], miopenTensorConvolutionX, p.x.desc));
    OK(miopenSetProblemTensorDescriptor(problems[0], miopenTensorConvolutionW, w.desc));
    OK(miopenSetProblemTensorDescriptor(problems[1], miopenTensorBias, p.bias.desc));
    OK(miopenFuseProblems(problems[0], problems[1]));
    OK(miopenCreateBatchnormProblem(problems + 1, miopenBNSpatial, true, miopenProblemDirectionInference));
    miopenMhaDescriptor_t attention;
    float scale;
    OK(miopenCreateMhaDescriptor(&attention));
    OK(miopenSetMhaDescriptor(attention, 0.25));
    OK(miopenGetMhaDescriptor(attention, &scale));
    OK(miopenCreateMhaProblem(problems + 2, attention, miopenProblemDirectionForward));
}

struct Node {
    miopenBackendDescriptor_t desc;

    Node(miopenBackendDescriptorType_t type) { OK(miopenBackendCreateDescriptor(type, &desc)); }

    template <typename Element>
    Node& set(miopenBackendAttributeName_t name, miopenBackendAttributeType_t type, std::vector<Element> elements) {
        OK(miopenBackendSetAttribute(desc, name, type, elements.size(), elements.data()));
        return *this;
    }

    Node& link(miopenBackendAttributeName_t name, Node part) { return set(name, MIOPEN_TYPE_BACKEND_DESCRIPTOR, std::vector{part.desc}); }

    Node done() {
        OK(miopenBackendFinalize(desc));
        return *this;
    }
};

// MIOpen has engines only for attention and for one fused convolution, so this graph gets none.
void graph() {
    auto tensor = [](int64_t uid) {
        return Node(MIOPEN_BACKEND_TENSOR_DESCRIPTOR).set<int64_t>(MIOPEN_ATTR_TENSOR_UNIQUE_ID, MIOPEN_TYPE_INT64, {uid})
            .set(MIOPEN_ATTR_TENSOR_DATA_TYPE, MIOPEN_TYPE_DATA_TYPE, std::vector{miopenFloat})
            .set<int64_t>(MIOPEN_ATTR_TENSOR_DIMENSIONS, MIOPEN_TYPE_INT64, {1, 2, 4, 4})
            .set<int64_t>(MIOPEN_ATTR_TENSOR_STRIDES, MIOPEN_TYPE_INT64, {32, 16, 4, 1}).done();
    };
    Node x = tensor(1), y = tensor(2);
    Node relu = Node(MIOPEN_BACKEND_POINTWISE_DESCRIPTOR).set(MIOPEN_ATTR_POINTWISE_MODE, MIOPEN_TYPE_POINTWISE_MODE, std::vector{MIOPEN_POINTWISE_RELU_FWD})
        .set(MIOPEN_ATTR_POINTWISE_MATH_PREC, MIOPEN_TYPE_DATA_TYPE, std::vector{miopenFloat}).done();
    Node operation = Node(MIOPEN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR).link(MIOPEN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, relu)
        .link(MIOPEN_ATTR_OPERATION_POINTWISE_XDESC, x).link(MIOPEN_ATTR_OPERATION_POINTWISE_YDESC, y).done();
    Node whole = Node(MIOPEN_BACKEND_OPERATIONGRAPH_DESCRIPTOR).set(MIOPEN_ATTR_OPERATIONGRAPH_HANDLE, MIOPEN_TYPE_HANDLE, std::vector{handle})
        .link(MIOPEN_ATTR_OPERATIONGRAPH_OPS, operation);
    TRY(miopenBackendFinalize(whole.desc));
    int64_t count, dims[8];
    miopenBackendDescriptor_t input;
    OK(miopenBackendGetAttribute(operation.desc, MIOPEN_ATTR_OPERATION_POINTWISE_XDESC, MIOPEN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &input));
    OK(miopenBackendGetAttribute(input, MIOPEN_ATTR_TENSOR_DIMENSIONS, MIOPEN_TYPE_INT64, 8, &count, dims));
    Node pack = Node(MIOPEN_BACKEND_VARIANT_PACK_DESCRIPTOR).set<int64_t>(MIOPEN_ATTR_VARIANT_PACK_UNIQUE_IDS, MIOPEN_TYPE_INT64, {1, 2})
        .set(MIOPEN_ATTR_VARIANT_PACK_DATA_POINTERS, MIOPEN_TYPE_VOID_PTR, std::vector{room(128), room(128)})
        .set(MIOPEN_ATTR_VARIANT_PACK_WORKSPACE, MIOPEN_TYPE_VOID_PTR, std::vector{room(16)}).done();
    TRY(miopenBackendExecute(handle, x.desc, pack.desc));
    OK(miopenBackendDestroyDescriptor(pack.desc));
}

int main(int argc, char** argv) {
    return run_cases(argc, argv, {{"inference", inference}, {"training", training}, {"convolution", convolution}, {"graph", graph}});
}
