// Two engines that run graphs through the real MIOpen, and give the same results. Both keep virtual tensors in the
// workspace. STAGED also copies a convolution's input to the far end of a much larger one, so that it fails in DIRECT's.

// MIOpen's header uses this name without `struct`, as only C++ allows.
typedef struct miopenTensorArgument_t miopenTensorArgument_t;
#include <miopen/miopen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin.h"

enum { STAGING_OFFSET = 4 << 20 };
// ConvDirectNaiveConvFwd, which takes every shape and needs no workspace.
enum { NAIVE_SOLVER = 85 };

struct session {
    miopenHandle_t miopen;
    hipStream_t stream;
};

struct context {
    int64_t engine;
    struct graph graph;
    miopenTensorDescriptor_t tensors[MAX_TENSORS];
    miopenConvolutionDescriptor_t convolutions[MAX_NODES];
    miopenActivationDescriptor_t relu;
};

#define TRY(call) \
    if (call) return "failed: " #call

static size_t list_engines(struct engine engines[MAX_ENGINES]) {
    const struct engine all[] = {{DIRECT_ENGINE, "DIRECT"}, {STAGED_ENGINE, "STAGED"}};
    const char* hidden = getenv("HIPDNN_STAND_IN_HIDE");
    size_t count = 0;
    for (size_t i = 0; i < COUNT(all); i++)
        if (!hidden || strcasecmp(hidden, all[i].name)) engines[count++] = all[i];
    return count;
}

static struct session* open_session(void) {
    struct session* session = calloc(1, sizeof *session);
    if (!miopenCreateWithStream(&session->miopen, NULL)) return session;
    free(session);
    return NULL;
}

static void close_session(struct session* session) {
    miopenDestroy(session->miopen);
    free(session);
}

static bool set_stream(struct session* session, hipStream_t stream) {
    session->stream = stream;
    return !miopenSetStream(session->miopen, stream);
}

static size_t virtual_bytes_before(const struct graph* graph, const struct tensor* end) {
    size_t size = 0;
    for (const struct tensor* tensor = graph->tensors; tensor < end; tensor++)
        if (tensor->is_virtual) size += bytes_of(tensor);
    return size;
}

static size_t workspace_size(int64_t engine, const struct graph* graph) {
    size_t staged = 0;
    for (size_t i = 0; i < graph->tensor_count; i++) staged += bytes_of(&graph->tensors[i]);
    return engine == STAGED_ENGINE ? STAGING_OFFSET + staged : virtual_bytes_before(graph, graph->tensors + graph->tensor_count);
}

static miopenTensorDescriptor_t described(const struct context* context, int64_t uid) {
    return context->tensors[tensor_of(&context->graph, uid) - context->graph.tensors];
}

static const char* prepare(struct session* session, int64_t engine, const struct graph* graph, struct context** made) {
    struct context* context = *made = calloc(1, sizeof *context);
    context->engine = engine;
    context->graph = *graph;
    for (size_t i = 0; i < graph->tensor_count; i++) {
        const int64_t* dims = graph->tensors[i].dims;
        TRY(miopenCreateTensorDescriptor(&context->tensors[i]));
        TRY(miopenSet4dTensorDescriptor(context->tensors[i], miopenFloat, dims[0], dims[1], dims[2], dims[3]));
    }
    TRY(miopenCreateActivationDescriptor(&context->relu));
    TRY(miopenSetActivationDescriptor(context->relu, miopenActivationRELU, 0, 0, 0));
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node* node = &graph->nodes[i];
        if (node->kind != CONVOLUTION) continue;
        TRY(miopenCreateConvolutionDescriptor(&context->convolutions[i]));
        TRY(miopenInitConvolutionDescriptor(context->convolutions[i], miopenConvolution, node->padding[0], node->padding[1],
                                            node->stride[0], node->stride[1], node->dilation[0], node->dilation[1]));
        TRY(miopenConvolutionForwardCompileSolution(session->miopen, described(context, node->inputs[1]), described(context, node->inputs[0]),
                                                    context->convolutions[i], described(context, node->output), NAIVE_SOLVER));
    }
    return NULL;
}

static void release(struct context* context) {
    for (size_t i = 0; i < MAX_TENSORS; i++)
        if (context->tensors[i]) miopenDestroyTensorDescriptor(context->tensors[i]);
    for (size_t i = 0; i < MAX_NODES; i++)
        if (context->convolutions[i]) miopenDestroyConvolutionDescriptor(context->convolutions[i]);
    if (context->relu) miopenDestroyActivationDescriptor(context->relu);
    free(context);
}

static void* memory_of(const struct graph* graph, const struct buffers* buffers, int64_t uid) {
    const struct tensor* tensor = tensor_of(graph, uid);
    if (tensor && tensor->is_virtual) return buffers->workspace + virtual_bytes_before(graph, tensor);
    for (size_t i = 0; i < buffers->count; i++)
        if (buffers->uids[i] == uid) return buffers->pointers[i];
    return NULL;
}

static const char* run_node(struct session* session, const struct context* context, size_t index, const struct buffers* buffers) {
    const struct graph* graph = &context->graph;
    const struct node* node = &graph->nodes[index];
    void *a = memory_of(graph, buffers, node->inputs[0]), *b = memory_of(graph, buffers, node->inputs[1]);
    void* result = memory_of(graph, buffers, node->output);
    miopenTensorDescriptor_t a_shape = described(context, node->inputs[0]), result_shape = described(context, node->output);
    size_t a_size = bytes_of(tensor_of(graph, node->inputs[0]));
    const float one = 1, zero = 0;
    if (!a || !result || (!b && node->inputs[1] != NO_TENSOR)) return "the variant pack lacks a tensor";
    if (node->kind == CONVOLUTION) {
        if (context->engine == STAGED_ENGINE) {
            TRY(hipMemcpyAsync(buffers->workspace + STAGING_OFFSET, a, a_size, hipMemcpyDeviceToDevice, session->stream));
            a = buffers->workspace + STAGING_OFFSET;
        }
        TRY(miopenConvolutionForwardImmediate(session->miopen, described(context, node->inputs[1]), b, a_shape, a,
                                              context->convolutions[index], result_shape, result, NULL, 0, NAIVE_SOLVER));
    } else if (node->mode == HIPDNN_POINTWISE_RELU_FWD) {
        TRY(miopenActivationForward(session->miopen, context->relu, &one, a_shape, a, &zero, result_shape, result));
    } else if (node->mode == HIPDNN_POINTWISE_MUL && tensor_of(graph, node->inputs[1])->by_value) {
        TRY(hipMemcpyAsync(result, a, a_size, hipMemcpyDeviceToDevice, session->stream));
        TRY(miopenScaleTensor(session->miopen, result_shape, result, b));
    } else {
        miopenTensorOp_t operation = node->mode == HIPDNN_POINTWISE_ADD ? miopenTensorOpAdd : miopenTensorOpMul;
        TRY(miopenOpTensor(session->miopen, operation, &one, a_shape, a, &one, described(context, node->inputs[1]), b, &zero,
                           result_shape, result));
    }
    return NULL;
}

static const char* execute(struct session* session, const struct context* context, const struct buffers* buffers) {
    if (!buffers->workspace && workspace_size(context->engine, &context->graph)) return "the plan needs a workspace, and it is null";
    const char* problem = NULL;
    for (size_t i = 0; i < context->graph.node_count && !problem; i++) problem = run_node(session, context, i, buffers);
    return problem;
}

__attribute__((visibility("default"))) const struct plugin stand_in_plugin = {
    list_engines, open_session, close_session, set_stream, workspace_size, prepare, execute, release};
