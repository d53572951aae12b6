// The entry points that turn graphs and plans into bytes, and back.
#include <string.h>

#include "backend.h"

// A capacity of 0 asks for the size.
static hipdnnStatus_t hand_out(const struct blob* blob, size_t capacity, size_t* size, void* bytes) {
    REQUIRE(size, BAD_PARAM_NULL_POINTER);
    *size = blob->size;
    if (!bytes || !capacity) return HIPDNN_STATUS_SUCCESS;
    REQUIRE(capacity >= blob->size, BAD_PARAM_SIZE_INSUFFICIENT);
    memcpy(bytes, blob->bytes, blob->size);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t graph_descriptor(const struct graph* graph, hipdnnBackendDescriptor_t* descriptor) {
    *descriptor = wrap(new_object(HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
    (*descriptor)->object->graph = *graph;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeGraph_ext(hipdnnBackendDescriptor_t* descriptor, const uint8_t* bytes, size_t size) {
    struct graph graph;
    REQUIRE(descriptor && bytes, BAD_PARAM_NULL_POINTER);
    REQUIRE(read_flatbuffer(bytes, size, &graph), BAD_PARAM);
    return graph_descriptor(&graph, descriptor);
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeJsonGraph_ext(hipdnnBackendDescriptor_t* descriptor, const char* text, size_t size) {
    struct graph graph;
    REQUIRE(descriptor && text, BAD_PARAM_NULL_POINTER);
    REQUIRE(read_json(text, size, &graph), BAD_PARAM);
    return graph_descriptor(&graph, descriptor);
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraph_ext(hipdnnBackendDescriptor_t graph, size_t capacity, size_t* size, uint8_t* bytes) {
    struct blob blob;
    REQUIRE(IS_FINALIZED(graph, OPERATIONGRAPH), BAD_PARAM_NOT_FINALIZED);
    write_flatbuffer(&graph->object->graph, CURRENT_NODES, &blob);
    return hand_out(&blob, capacity, size, bytes);
}

hipdnnStatus_t hipdnnBackendGetSerializedJsonGraph_ext(hipdnnBackendDescriptor_t graph, size_t capacity, size_t* size, char* text) {
    struct blob blob;
    REQUIRE(IS_FINALIZED(graph, OPERATIONGRAPH), BAD_PARAM_NOT_FINALIZED);
    REQUIRE(is_supported(&graph->object->graph), NOT_SUPPORTED);
    write_json(&graph->object->graph, &blob);
    return hand_out(&blob, capacity, size, text);
}

// A plan's bytes are opaque to programs. Here they are the graph, and then the engine's id.
static void write_plan(const struct object* plan, struct blob* blob) {
    int64_t engine = VALUE(int64_t, plan, EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT);
    write_flatbuffer(&plan->graph, CURRENT_NODES, blob);
    memcpy(blob->bytes + blob->size, &engine, sizeof engine);
    blob->size += sizeof engine;
}

hipdnnStatus_t hipdnnBackendGetSerializedExecutionPlan_ext(hipdnnBackendDescriptor_t plan, size_t capacity, size_t* size, uint8_t* bytes) {
    struct blob blob;
    REQUIRE(IS_FINALIZED(plan, EXECUTION_PLAN), BAD_PARAM_NOT_FINALIZED);
    write_plan(plan->object, &blob);
    return hand_out(&blob, capacity, size, bytes);
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeExecutionPlan_ext(hipdnnHandle_t handle, hipdnnBackendDescriptor_t* descriptor,
                                                                  const uint8_t* bytes, size_t size) {
    struct blob contained_graph, contained_plan;
    struct graph graph;
    int64_t engine;
    REQUIRE(handle && descriptor && bytes, BAD_PARAM_NULL_POINTER);
    if (read_container(bytes, size, &contained_graph, &contained_plan)) bytes = contained_plan.bytes, size = contained_plan.size;
    REQUIRE(size > sizeof engine && read_flatbuffer(bytes, size - sizeof engine, &graph), BAD_PARAM);
    memcpy(&engine, bytes + size - sizeof engine, sizeof engine);
    struct object* plan = new_object(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan->graph = graph;
    plan->finalized = true;
    hipdnnStatus_t status = prepare_plan(plan, handle, engine);
    if (status) release(plan);
    else *descriptor = wrap(plan);
    return status;
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(hipdnnBackendDescriptor_t graph, hipdnnBackendDescriptor_t plan,
                                                                size_t capacity, size_t* size, uint8_t* bytes) {
    struct blob graph_blob, plan_blob = {0}, container;
    REQUIRE(IS_FINALIZED(graph, OPERATIONGRAPH) && (!plan || IS_FINALIZED(plan, EXECUTION_PLAN)), BAD_PARAM_NOT_FINALIZED);
    write_flatbuffer(&graph->object->graph, CURRENT_NODES, &graph_blob);
    if (plan) write_plan(plan->object, &plan_blob);
    write_container(&graph_blob, &plan_blob, &container);
    return hand_out(&container, capacity, size, bytes);
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryContents_ext(const uint8_t* bytes, size_t size, int32_t* flags) {
    struct blob graph, plan;
    REQUIRE(bytes && flags, BAD_PARAM_NULL_POINTER);
    *flags = HIPDNN_SERIALIZED_CONTENT_GRAPH;
    if (read_container(bytes, size, &graph, &plan) && plan.size) *flags |= HIPDNN_SERIALIZED_CONTENT_EXECUTION_PLAN;
    return HIPDNN_STATUS_SUCCESS;
}
