// The calls that hipDNN's frontend makes. Each descriptor is destroyed as soon as another one refers to it.
#include <string.h>

#include "client.h"

descriptor finalized(descriptor target) {
    CHECK(hipdnnBackendFinalize(target));
    return target;
}

static descriptor tensor_descriptor(const struct tensor* tensor) {
    descriptor made = CREATE(TENSOR);
    SET(made, TENSOR_UNIQUE_ID, INT64, 1, &tensor->uid);
    SET(made, TENSOR_NAME_EXT, CHAR, strlen(tensor->name), tensor->name);
    SET(made, TENSOR_DATA_TYPE, DATA_TYPE, 1, &(hipdnnDataType_t){HIPDNN_DATA_FLOAT});
    SET(made, TENSOR_DIMENSIONS, INT64, RANK, tensor->dims);
    SET(made, TENSOR_STRIDES, INT64, RANK, tensor->strides);
    SET(made, TENSOR_IS_VIRTUAL, BOOLEAN, 1, &tensor->is_virtual);
    if (tensor->by_value) SET(made, TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, BOOLEAN, 1, &tensor->by_value);
    return finalized(made);
}

static descriptor operation_descriptor(const struct node* node, const descriptor* tensors) {
    descriptor made = node->kind == CONVOLUTION ? CREATE(OPERATION_CONVOLUTION_FORWARD) : CREATE(OPERATION_POINTWISE);
    SET(made, OPERATION_NAME_EXT, CHAR, strlen(node->name), node->name);
    if (node->kind == CONVOLUTION) {
        SET(made, OPERATION_CONVOLUTION_FORWARD_X, BACKEND_DESCRIPTOR, 1, &tensors[node->inputs[0]]);
        SET(made, OPERATION_CONVOLUTION_FORWARD_W, BACKEND_DESCRIPTOR, 1, &tensors[node->inputs[1]]);
        SET(made, OPERATION_CONVOLUTION_FORWARD_Y, BACKEND_DESCRIPTOR, 1, &tensors[node->output]);
        SET(made, CONVOLUTION_PRE_PADDINGS, INT64, SPATIAL_RANK, node->padding);
        SET(made, CONVOLUTION_POST_PADDINGS, INT64, SPATIAL_RANK, node->padding);
        SET(made, CONVOLUTION_FILTER_STRIDES, INT64, SPATIAL_RANK, node->stride);
        SET(made, CONVOLUTION_DILATIONS, INT64, SPATIAL_RANK, node->dilation);
        SET(made, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &(hipdnnConvolutionMode_t){HIPDNN_CROSS_CORRELATION});
        SET(made, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &(hipdnnDataType_t){HIPDNN_DATA_FLOAT});
    } else {
        SET(made, OPERATION_POINTWISE_IN_0_EXT, BACKEND_DESCRIPTOR, 1, &tensors[node->inputs[0]]);
        if (node->inputs[1] != NO_TENSOR) SET(made, OPERATION_POINTWISE_IN_1_EXT, BACKEND_DESCRIPTOR, 1, &tensors[node->inputs[1]]);
        SET(made, OPERATION_POINTWISE_OUT_0_EXT, BACKEND_DESCRIPTOR, 1, &tensors[node->output]);
        SET(made, POINTWISE_MODE, POINTWISE_MODE, 1, &node->mode);
        SET(made, POINTWISE_MATH_PREC, DATA_TYPE, 1, &(hipdnnDataType_t){HIPDNN_DATA_FLOAT});
    }
    return finalized(made);
}

static descriptor with_handle(descriptor graph) {
    SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle);
    return finalized(graph);
}

descriptor from_descriptors(const struct graph* graph) {
    descriptor tensors[MAX_TENSORS], operations[MAX_NODES];
    for (size_t i = 0; i < graph->tensor_count; i++) tensors[i] = tensor_descriptor(&graph->tensors[i]);
    for (size_t i = 0; i < graph->node_count; i++) operations[i] = operation_descriptor(&graph->nodes[i], tensors);
    for (size_t i = 0; i < graph->tensor_count; i++) DESTROY(tensors[i]);
    descriptor made = CREATE(OPERATIONGRAPH);
    SET(made, OPERATIONGRAPH_NAME_EXT, CHAR, strlen(graph->name), graph->name);
    SET(made, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, graph->node_count, operations);
    for (size_t i = 0; i < graph->node_count; i++) DESTROY(operations[i]);
    return with_handle(made);
}

descriptor from_bytes(const struct blob* blob) {
    descriptor made;
    CHECK(hipdnnBackendCreateAndDeserializeGraph_ext(&made, blob->bytes, blob->size));
    return with_handle(made);
}

descriptor from_json(const struct blob* blob) {
    descriptor made;
    CHECK(hipdnnBackendCreateAndDeserializeJsonGraph_ext(&made, (const char*)blob->bytes, blob->size - 1));
    return with_handle(made);
}

descriptor config_by_heuristics(descriptor graph) {
    descriptor heuristic = CREATE(ENGINEHEUR), configs[MAX_ENGINES], engine;
    SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph);
    SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, &(hipdnnBackendHeurMode_t){HIPDNN_HEUR_MODE_FALLBACK});
    DESTROY(graph);
    int64_t available, filled, id;
    GET(finalized(heuristic), ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &available, NULL);
    EXPECT(available > 0 && available <= MAX_ENGINES);
    for (int64_t i = 0; i < available; i++) configs[i] = CREATE(ENGINECFG);
    GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, available, &filled, configs);
    DESTROY(heuristic);
    for (int64_t i = 1; i < available; i++) DESTROY(configs[i]);
    GET(finalized(configs[0]), ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, NULL, &engine);
    GET(engine, ENGINE_GLOBAL_INDEX, INT64, 1, NULL, &id);
    DESTROY(engine);
    printf("engine %ld, the first of %ld\n", id, filled);
    return configs[0];
}

descriptor config_by_id(descriptor graph, int64_t id) {
    descriptor engine = CREATE(ENGINE), config = CREATE(ENGINECFG);
    SET(engine, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph);
    SET(engine, ENGINE_GLOBAL_INDEX, INT64, 1, &id);
    DESTROY(graph);
    finalized(engine);
    SET(config, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine);
    DESTROY(engine);
    const char knob[] = "global.benchmarking";
    hipdnnBackendFlatbufferData_t choice = {knob, sizeof knob};
    SET(config, KNOB_CHOICE_SERIALIZED_VALUE, FLATBUFFER_DATA_STRUCT_EXT, 1, &choice);
    return finalized(config);
}

descriptor plan_of(descriptor config) {
    descriptor plan = CREATE(EXECUTION_PLAN);
    SET(plan, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &config);
    DESTROY(config);
    return finalized(plan);
}

static void check_output(const struct graph* graph, float* values[MAX_TENSORS], const void* device) {
    const struct tensor* output = &graph->tensors[graph->tensor_count - 1];
    float result[elements_of(output)], sum = 0;
    hipStream_t stream;
    CHECK(hipdnnGetStream(handle, &stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipMemcpy(result, device, sizeof result, hipMemcpyDeviceToHost));
    compute_on_cpu(graph, values);
    for (size_t i = 0; i < COUNT(result); i++) {
        EXPECT(result[i] == values[output->uid][i]);
        sum += result[i];
    }
    printf("%s: %zu values equal the CPU's, and their sum is %g\n", graph->name, COUNT(result), sum);
}

void run(const struct graph* graph, descriptor plan, enum workspace given) {
    float *values[MAX_TENSORS], *scalar = NULL;
    void *pointers[MAX_TENSORS], *workspace = NULL;
    int64_t uids[MAX_TENSORS], count = 0, needed;
    for (const struct tensor* tensor = graph->tensors; tensor < graph->tensors + graph->tensor_count; tensor++) {
        float* host = values[tensor->uid] = malloc(bytes_of(tensor));
        // Small whole numbers make every sum exact, in any order.
        for (size_t i = 0; i < elements_of(tensor); i++) host[i] = (int)((i * i + 3 * i + tensor->uid) % 7) - 2.0f;
        if (tensor->is_virtual) continue;
        if (tensor->by_value) {
            pointers[count] = scalar = host;
        } else {
            CHECK(hipMalloc(&pointers[count], bytes_of(tensor)));
            bool is_output = tensor == &graph->tensors[graph->tensor_count - 1];
            if (!is_output) CHECK(hipMemcpy(pointers[count], host, bytes_of(tensor), hipMemcpyHostToDevice));
        }
        uids[count++] = tensor->uid;
    }
    GET(plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, NULL, &needed);
    // A short one goes unnoticed, since allocations are rounded up to pages.
    if (given != NULL_WORKSPACE) CHECK(hipMalloc(&workspace, given == SHORT_WORKSPACE ? needed / 2 : needed));

    descriptor pack = CREATE(VARIANT_PACK);
    SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, count, uids);
    SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, pointers);
    SET(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace);
    finalized(pack);
    if (given == NULL_WORKSPACE) {
        char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
        hipdnnStatus_t status = hipdnnBackendExecute(handle, plan, pack);
        EXPECT(status == HIPDNN_STATUS_PLUGIN_ERROR);
        hipdnnGetLastErrorString(message, sizeof message);
        printf("%s: %s\n", hipdnnGetErrorString(status), message);
    } else {
        // A scalar is read at each execution, and not when the pack is made.
        for (int round = 0; round < (scalar ? 2 : 1); round++) {
            if (scalar) *scalar = round ? -0.5 : 3;
            CHECK(hipdnnBackendExecute(handle, plan, pack));
            check_output(graph, values, pointers[count - 1]);
        }
    }
    DESTROY(pack);
    DESTROY(plan);
    if (workspace) CHECK(hipFree(workspace));
    for (int64_t i = 0; i < count; i++)
        if (pointers[i] != scalar) CHECK(hipFree(pointers[i]));
    for (size_t i = 0; i < graph->tensor_count; i++) free(values[i]);
}
