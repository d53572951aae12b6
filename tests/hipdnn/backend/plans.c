// From finalized descriptors to a graph, an engine, a plan, and its execution.
#include <stdio.h>
#include <string.h>

#include "backend.h"

static void copy_name(const struct object* object, hipdnnBackendAttributeName_t name, char text[MAX_NAME]) {
    const struct attribute* attribute = find(object, name);
    snprintf(text, MAX_NAME, "%s", attribute ? attribute->elements : "");
}

static bool copy_numbers(const struct object* object, hipdnnBackendAttributeName_t name, int64_t* numbers, int64_t count) {
    const struct attribute* attribute = find(object, name);
    return attribute && attribute->count == count && memcpy(numbers, attribute->elements, count * sizeof *numbers);
}

static hipdnnStatus_t read_tensor(const struct object* object, struct tensor* tensor) {
    REQUIRE(object->type == HIPDNN_BACKEND_TENSOR_DESCRIPTOR, BAD_PARAM);
    REQUIRE(copy_numbers(object, HIPDNN_ATTR_TENSOR_UNIQUE_ID, &tensor->uid, 1), BAD_PARAM);
    REQUIRE(copy_numbers(object, HIPDNN_ATTR_TENSOR_DIMENSIONS, tensor->dims, RANK), BAD_PARAM);
    REQUIRE(copy_numbers(object, HIPDNN_ATTR_TENSOR_STRIDES, tensor->strides, RANK), BAD_PARAM);
    REQUIRE(VALUE(hipdnnDataType_t, object, TENSOR_DATA_TYPE) == HIPDNN_DATA_FLOAT, NOT_SUPPORTED);
    copy_name(object, HIPDNN_ATTR_TENSOR_NAME_EXT, tensor->name);
    tensor->is_virtual = VALUE(bool, object, TENSOR_IS_VIRTUAL);
    tensor->by_value = VALUE(bool, object, TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t add_tensor(struct graph* graph, const struct object* object, int64_t* uid) {
    struct tensor tensor;
    REQUIRE(object, BAD_PARAM);
    PASS_ON(read_tensor(object, &tensor));
    *uid = tensor.uid;
    if (tensor_of(graph, tensor.uid)) return HIPDNN_STATUS_SUCCESS;
    REQUIRE(graph->tensor_count < MAX_TENSORS, NOT_SUPPORTED);
    graph->tensors[graph->tensor_count++] = tensor;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t add_node(struct graph* graph, const struct object* object) {
    struct node* node = &graph->nodes[graph->node_count++];
    copy_name(object, HIPDNN_ATTR_OPERATION_NAME_EXT, node->name);
    if (object->type == HIPDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) {
        node->kind = CONVOLUTION;
        REQUIRE(copy_numbers(object, HIPDNN_ATTR_CONVOLUTION_PRE_PADDINGS, node->padding, SPATIAL_RANK), BAD_PARAM);
        REQUIRE(copy_numbers(object, HIPDNN_ATTR_CONVOLUTION_FILTER_STRIDES, node->stride, SPATIAL_RANK), BAD_PARAM);
        REQUIRE(copy_numbers(object, HIPDNN_ATTR_CONVOLUTION_DILATIONS, node->dilation, SPATIAL_RANK), BAD_PARAM);
        PASS_ON(add_tensor(graph, CHILD(object, OPERATION_CONVOLUTION_FORWARD_X), &node->inputs[0]));
        PASS_ON(add_tensor(graph, CHILD(object, OPERATION_CONVOLUTION_FORWARD_W), &node->inputs[1]));
        return add_tensor(graph, CHILD(object, OPERATION_CONVOLUTION_FORWARD_Y), &node->output);
    }
    REQUIRE(object->type == HIPDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, BAD_PARAM);
    node->kind = POINTWISE;
    node->mode = VALUE(hipdnnPointwiseMode_t, object, POINTWISE_MODE);
    node->inputs[1] = NO_TENSOR;
    PASS_ON(add_tensor(graph, CHILD(object, OPERATION_POINTWISE_IN_0_EXT), &node->inputs[0]));
    const struct object* second = CHILD(object, OPERATION_POINTWISE_IN_1_EXT);
    if (second) PASS_ON(add_tensor(graph, second, &node->inputs[1]));
    return add_tensor(graph, CHILD(object, OPERATION_POINTWISE_OUT_0_EXT), &node->output);
}

static hipdnnStatus_t finalize_graph(struct object* object) {
    REQUIRE(VALUE(hipdnnHandle_t, object, OPERATIONGRAPH_HANDLE), BAD_PARAM_NULL_POINTER);
    const struct attribute* operations = find(object, HIPDNN_ATTR_OPERATIONGRAPH_OPS);
    if (operations) {
        object->graph = (struct graph){0};
        copy_name(object, HIPDNN_ATTR_OPERATIONGRAPH_NAME_EXT, object->graph.name);
        for (int64_t i = 0; i < operations->count; i++) PASS_ON(add_node(&object->graph, ((struct object**)operations->elements)[i]));
    }
    REQUIRE(object->graph.node_count, BAD_PARAM);
    return HIPDNN_STATUS_SUCCESS;
}

bool is_supported(const struct graph* graph) {
    for (const struct node* node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        bool unary = node->kind == POINTWISE && node->mode == HIPDNN_POINTWISE_RELU_FWD;
        bool binary = node->kind == CONVOLUTION || node->mode == HIPDNN_POINTWISE_ADD || node->mode == HIPDNN_POINTWISE_MUL;
        if (!tensor_of(graph, node->inputs[0]) || !tensor_of(graph, node->output)) return false;
        if (!unary && !(binary && tensor_of(graph, node->inputs[1]))) return false;
    }
    return true;
}

void configure(struct object* config, struct object* graph, int64_t id) {
    struct object* engine = new_object(HIPDNN_BACKEND_ENGINE_DESCRIPTOR);
    store(engine, HIPDNN_ATTR_ENGINE_OPERATION_GRAPH, HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph);
    store(engine, HIPDNN_ATTR_ENGINE_GLOBAL_INDEX, HIPDNN_TYPE_INT64, 1, &id);
    engine->finalized = true;
    store(config, HIPDNN_ATTR_ENGINECFG_ENGINE, HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    release(engine);
}

hipdnnStatus_t prepare_plan(struct object* plan, hipdnnHandle_t handle, int64_t engine) {
    REQUIRE(engine_name(engine) && is_supported(&plan->graph), NOT_SUPPORTED);
    const char* problem = plugin->prepare(handle->session, engine, &plan->graph, &plan->context);
    if (problem) return fail(HIPDNN_STATUS_PLUGIN_ERROR, problem);
    int64_t size = plugin->workspace_size(engine, &plan->graph);
    store(plan, HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, HIPDNN_TYPE_INT64, 1, &size);
    store(plan, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT, HIPDNN_TYPE_INT64, 1, &engine);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t finalize(struct object* object) {
    struct object *graph, *engine, *config;
    switch (object->type) {
        case HIPDNN_BACKEND_TENSOR_DESCRIPTOR: return read_tensor(object, &(struct tensor){0});
        case HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: return finalize_graph(object);
        case HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
            REQUIRE(CHILD(object, ENGINEHEUR_OPERATION_GRAPH) && find(object, HIPDNN_ATTR_ENGINEHEUR_MODE), BAD_PARAM);
            return HIPDNN_STATUS_SUCCESS;
        case HIPDNN_BACKEND_ENGINE_DESCRIPTOR:
            REQUIRE(graph = CHILD(object, ENGINE_OPERATION_GRAPH), BAD_PARAM);
            REQUIRE(engine_name(VALUE(int64_t, object, ENGINE_GLOBAL_INDEX)) && is_supported(&graph->graph), BAD_PARAM);
            return HIPDNN_STATUS_SUCCESS;
        case HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR: {
            REQUIRE(engine = CHILD(object, ENGINECFG_ENGINE), BAD_PARAM);
            graph = CHILD(engine, ENGINE_OPERATION_GRAPH);
            int64_t size = plugin->workspace_size(VALUE(int64_t, engine, ENGINE_GLOBAL_INDEX), &graph->graph);
            store(object, HIPDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, HIPDNN_TYPE_INT64, 1, &size);
            return HIPDNN_STATUS_SUCCESS;
        }
        case HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
            REQUIRE(config = CHILD(object, EXECUTION_PLAN_ENGINE_CONFIG), BAD_PARAM);
            engine = CHILD(config, ENGINECFG_ENGINE);
            graph = CHILD(engine, ENGINE_OPERATION_GRAPH);
            object->graph = graph->graph;
            return prepare_plan(object, VALUE(hipdnnHandle_t, graph, OPERATIONGRAPH_HANDLE), VALUE(int64_t, engine, ENGINE_GLOBAL_INDEX));
        case HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR: {
            const struct attribute* uids = find(object, HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
            const struct attribute* pointers = find(object, HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
            REQUIRE(uids && pointers && uids->count == pointers->count, BAD_PARAM);
            return HIPDNN_STATUS_SUCCESS;
        }
        default: return add_node(&(struct graph){0}, object);
    }
}

hipdnnStatus_t hipdnnBackendFinalize(hipdnnBackendDescriptor_t descriptor) {
    REQUIRE(descriptor, BAD_PARAM_NULL_POINTER);
    REQUIRE(!descriptor->object->finalized, BAD_PARAM);
    PASS_ON(finalize(descriptor->object));
    descriptor->object->finalized = true;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendExecute(hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan, hipdnnBackendDescriptor_t pack) {
    REQUIRE(handle && plan && pack, BAD_PARAM_NULL_POINTER);
    REQUIRE(IS_FINALIZED(plan, EXECUTION_PLAN) && IS_FINALIZED(pack, VARIANT_PACK), BAD_PARAM_NOT_FINALIZED);
    const struct attribute* uids = find(pack->object, HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const struct attribute* pointers = find(pack->object, HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    struct buffers buffers = {uids->count, (const int64_t*)uids->elements, (void* const*)pointers->elements,
                              VALUE(char*, pack->object, VARIANT_PACK_WORKSPACE)};
    const char* problem = plugin->execute(handle->session, plan->object->context, &buffers);
    return problem ? fail(HIPDNN_STATUS_PLUGIN_ERROR, problem) : HIPDNN_STATUS_SUCCESS;
}
