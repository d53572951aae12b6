// Descriptors, their attributes, and who owns them.
#include <stdlib.h>
#include <string.h>

#include "backend.h"

#define SETTABLE(descriptor, name, type) {HIPDNN_BACKEND_##descriptor##_DESCRIPTOR, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type}
static const struct {
    hipdnnBackendDescriptorType_t descriptor;
    hipdnnBackendAttributeName_t name;
    hipdnnBackendAttributeType_t type;
} SETTABLE_ATTRIBUTES[] = {
    SETTABLE(TENSOR, TENSOR_UNIQUE_ID, INT64),
    SETTABLE(TENSOR, TENSOR_NAME_EXT, CHAR),
    SETTABLE(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE),
    SETTABLE(TENSOR, TENSOR_DIMENSIONS, INT64),
    SETTABLE(TENSOR, TENSOR_STRIDES, INT64),
    SETTABLE(TENSOR, TENSOR_IS_VIRTUAL, BOOLEAN),
    SETTABLE(TENSOR, TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, BOOLEAN),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, OPERATION_NAME_EXT, CHAR),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_X, BACKEND_DESCRIPTOR),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_W, BACKEND_DESCRIPTOR),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, OPERATION_CONVOLUTION_FORWARD_Y, BACKEND_DESCRIPTOR),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, CONVOLUTION_COMP_TYPE, DATA_TYPE),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, CONVOLUTION_DILATIONS, INT64),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, CONVOLUTION_FILTER_STRIDES, INT64),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, CONVOLUTION_PRE_PADDINGS, INT64),
    SETTABLE(OPERATION_CONVOLUTION_FORWARD, CONVOLUTION_POST_PADDINGS, INT64),
    SETTABLE(OPERATION_POINTWISE, OPERATION_NAME_EXT, CHAR),
    SETTABLE(OPERATION_POINTWISE, OPERATION_POINTWISE_IN_0_EXT, BACKEND_DESCRIPTOR),
    SETTABLE(OPERATION_POINTWISE, OPERATION_POINTWISE_IN_1_EXT, BACKEND_DESCRIPTOR),
    SETTABLE(OPERATION_POINTWISE, OPERATION_POINTWISE_OUT_0_EXT, BACKEND_DESCRIPTOR),
    SETTABLE(OPERATION_POINTWISE, POINTWISE_MODE, POINTWISE_MODE),
    SETTABLE(OPERATION_POINTWISE, POINTWISE_RELU_LOWER_CLIP, FLOAT),
    SETTABLE(OPERATION_POINTWISE, POINTWISE_MATH_PREC, DATA_TYPE),
    SETTABLE(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE),
    SETTABLE(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR),
    SETTABLE(OPERATIONGRAPH, OPERATIONGRAPH_NAME_EXT, CHAR),
    SETTABLE(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR),
    SETTABLE(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE),
    SETTABLE(ENGINE, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR),
    SETTABLE(ENGINE, ENGINE_GLOBAL_INDEX, INT64),
    SETTABLE(ENGINECFG, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR),
    SETTABLE(ENGINECFG, KNOB_CHOICE_SERIALIZED_VALUE, FLATBUFFER_DATA_STRUCT_EXT),
    SETTABLE(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE),
    SETTABLE(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR),
    SETTABLE(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64),
    SETTABLE(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR),
    SETTABLE(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR),
};

static size_t element_size(hipdnnBackendAttributeType_t type) {
    switch (type) {
        case HIPDNN_TYPE_BOOLEAN:
        case HIPDNN_TYPE_CHAR: return 1;
        case HIPDNN_TYPE_HANDLE:
        case HIPDNN_TYPE_INT64:
        case HIPDNN_TYPE_VOID_PTR:
        case HIPDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
        default: return 4;
    }
}

struct object* new_object(hipdnnBackendDescriptorType_t type) {
    struct object* object = calloc(1, sizeof *object);
    object->type = type;
    object->references = 1;
    return object;
}

static struct object* share(struct object* object) {
    object->references++;
    return object;
}

void release(struct object* object) {
    if (--object->references) return;
    for (struct attribute *attribute = object->attributes, *next; attribute; attribute = next) {
        for (int64_t i = 0; attribute->type == HIPDNN_TYPE_BACKEND_DESCRIPTOR && i < attribute->count; i++)
            release(((struct object**)attribute->elements)[i]);
        next = attribute->next;
        free(attribute);
    }
    if (object->context) plugin->release(object->context);
    free(object);
}

hipdnnBackendDescriptor_t wrap(struct object* object) {
    hipdnnBackendDescriptor_t descriptor = malloc(sizeof *descriptor);
    descriptor->object = object;
    return descriptor;
}

void store(struct object* object, hipdnnBackendAttributeName_t name, hipdnnBackendAttributeType_t type, int64_t count, const void* elements) {
    // Text is counted when it is set, and has a NUL when it is read.
    struct attribute* attribute = calloc(1, sizeof *attribute + count * element_size(type) + 1);
    *attribute = (struct attribute){object->attributes, name, type, count + (type == HIPDNN_TYPE_CHAR)};
    memcpy(attribute->elements, elements, count * element_size(type));
    for (int64_t i = 0; type == HIPDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++) share(((struct object**)elements)[i]);
    object->attributes = attribute;
}

const struct attribute* find(const struct object* object, hipdnnBackendAttributeName_t name) {
    const struct attribute* attribute = object->attributes;
    while (attribute && attribute->name != name) attribute = attribute->next;
    return attribute;
}

hipdnnStatus_t hipdnnBackendCreateDescriptor(hipdnnBackendDescriptorType_t type, hipdnnBackendDescriptor_t* descriptor) {
    REQUIRE(descriptor, BAD_PARAM_NULL_POINTER);
    for (size_t i = 0; i < COUNT(SETTABLE_ATTRIBUTES); i++) {
        if (SETTABLE_ATTRIBUTES[i].descriptor != type) continue;
        *descriptor = wrap(new_object(type));
        return HIPDNN_STATUS_SUCCESS;
    }
    return fail(HIPDNN_STATUS_NOT_SUPPORTED, "no such type of descriptor");
}

hipdnnStatus_t hipdnnBackendDestroyDescriptor(hipdnnBackendDescriptor_t descriptor) {
    REQUIRE(descriptor, BAD_PARAM_NULL_POINTER);
    release(descriptor->object);
    free(descriptor);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t set_descriptors(struct object* object, hipdnnBackendAttributeName_t name, int64_t count, const hipdnnBackendDescriptor_t* children) {
    struct object* objects[MAX_NODES];
    REQUIRE(count <= MAX_NODES, NOT_SUPPORTED);
    for (int64_t i = 0; i < count; i++) {
        REQUIRE(children[i], BAD_PARAM_NULL_POINTER);
        objects[i] = children[i]->object;
        REQUIRE(objects[i]->finalized, BAD_PARAM_NOT_FINALIZED);
    }
    store(object, name, HIPDNN_TYPE_BACKEND_DESCRIPTOR, count, objects);
    return HIPDNN_STATUS_SUCCESS;
}

// The engines have no knobs. The bytes are read all the same, so that a shallow copy of them shows.
static hipdnnStatus_t set_knobs(int64_t count, const hipdnnBackendFlatbufferData_t* knobs) {
    for (int64_t i = 0; i < count; i++) {
        REQUIRE(knobs[i].ptr, BAD_PARAM_NULL_POINTER);
        REQUIRE(memmem(knobs[i].ptr, knobs[i].size, "global.", 7), BAD_PARAM);
    }
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendSetAttribute(hipdnnBackendDescriptor_t descriptor, hipdnnBackendAttributeName_t name,
                                         hipdnnBackendAttributeType_t type, int64_t count, const void* elements) {
    REQUIRE(descriptor && elements, BAD_PARAM_NULL_POINTER);
    struct object* object = descriptor->object;
    REQUIRE(!object->finalized, NOT_INITIALIZED);
    for (size_t i = 0; i < COUNT(SETTABLE_ATTRIBUTES); i++) {
        if (SETTABLE_ATTRIBUTES[i].descriptor != object->type || SETTABLE_ATTRIBUTES[i].name != name) continue;
        REQUIRE(SETTABLE_ATTRIBUTES[i].type == type && count > 0, BAD_PARAM);
        if (type == HIPDNN_TYPE_BACKEND_DESCRIPTOR) return set_descriptors(object, name, count, elements);
        if (type == HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT) return set_knobs(count, elements);
        store(object, name, type, count, elements);
        return HIPDNN_STATUS_SUCCESS;
    }
    return fail(HIPDNN_STATUS_NOT_SUPPORTED, "this descriptor has no such attribute");
}

// Alone among attributes, this one fills descriptors that the caller made.
static hipdnnStatus_t get_results(struct object* heuristic, int64_t requested, int64_t* count, hipdnnBackendDescriptor_t* configs) {
    struct object* graph = CHILD(heuristic, ENGINEHEUR_OPERATION_GRAPH);
    struct engine engines[MAX_ENGINES];
    int64_t available = is_supported(&graph->graph) ? plugin->list_engines(engines) : 0;
    REQUIRE(count, BAD_PARAM_NULL_POINTER);
    for (int64_t i = 0; i < requested && i < available; i++) {
        REQUIRE(configs && configs[i], BAD_PARAM_NULL_POINTER);
        REQUIRE(configs[i]->object->type == HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR && !configs[i]->object->finalized, BAD_PARAM);
        configure(configs[i]->object, graph, engines[i].id);
    }
    *count = requested && requested < available ? requested : available;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendGetAttribute(hipdnnBackendDescriptor_t descriptor, hipdnnBackendAttributeName_t name,
                                         hipdnnBackendAttributeType_t type, int64_t requested, int64_t* count, void* elements) {
    REQUIRE(descriptor, BAD_PARAM_NULL_POINTER);
    struct object* object = descriptor->object;
    REQUIRE(object->finalized, NOT_INITIALIZED);
    if (object->type == HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR && name == HIPDNN_ATTR_ENGINEHEUR_RESULTS) {
        REQUIRE(type == HIPDNN_TYPE_BACKEND_DESCRIPTOR, BAD_PARAM);
        return get_results(object, requested, count, elements);
    }
    const struct attribute* attribute = find(object, name);
    REQUIRE(attribute, NOT_SUPPORTED);
    REQUIRE(attribute->type == type && requested >= 0, BAD_PARAM);
    REQUIRE(elements || !requested, BAD_PARAM_NULL_POINTER);
    int64_t written = requested < attribute->count ? requested : attribute->count;
    if (type == HIPDNN_TYPE_BACKEND_DESCRIPTOR)
        for (int64_t i = 0; i < written; i++)
            ((hipdnnBackendDescriptor_t*)elements)[i] = wrap(share(((struct object**)attribute->elements)[i]));
    else if (written)
        memcpy(elements, attribute->elements, written * element_size(type));
    // It can exceed what was written.
    if (count) *count = attribute->count;
    return HIPDNN_STATUS_SUCCESS;
}
