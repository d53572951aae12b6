// An operation graph as plain data, and its serialized forms. The backend, its plugin and the client share it.
#pragma once
#include <hipdnn_backend.h>

enum { MAX_NAME = 32, MAX_TENSORS = 12, MAX_NODES = 6, MAX_BLOB = 8192, RANK = 4, SPATIAL_RANK = 2 };
enum { NO_TENSOR = -1 };

// The tags of the schema's NodeAttributes union.
enum node_kind { POINTWISE = 2, CONVOLUTION = 5 };

// Every tensor holds floats.
struct tensor {
    int64_t uid;
    char name[MAX_NAME];
    int64_t dims[RANK], strides[RANK];
    bool is_virtual, by_value;
};

struct node {
    char name[MAX_NAME];
    enum node_kind kind;
    int64_t inputs[2], output;
    hipdnnPointwiseMode_t mode;
    int64_t padding[SPATIAL_RANK], stride[SPATIAL_RANK], dilation[SPATIAL_RANK];
};

struct graph {
    char name[MAX_NAME];
    size_t tensor_count, node_count;
    struct tensor tensors[MAX_TENSORS];
    struct node nodes[MAX_NODES];
};

struct blob {
    size_t size;
    uint8_t bytes[MAX_BLOB];
};

// Nodes had no compute type at first, so their attributes were one slot earlier.
enum node_layout { CURRENT_NODES, EARLY_NODES };

void write_flatbuffer(const struct graph* graph, enum node_layout layout, struct blob* blob);
// Takes a graph, or a container that holds one.
bool read_flatbuffer(const uint8_t* bytes, size_t size, struct graph* graph);
void write_container(const struct blob* graph, const struct blob* plan, struct blob* container);
// False if the bytes are no container. A part that it lacks is empty.
bool read_container(const uint8_t* bytes, size_t size, struct blob* graph, struct blob* plan);
void write_json(const struct graph* graph, struct blob* blob);
bool read_json(const char* text, size_t size, struct graph* graph);

static inline const struct tensor* tensor_of(const struct graph* graph, int64_t uid) {
    for (size_t i = 0; i < graph->tensor_count; i++)
        if (graph->tensors[i].uid == uid) return &graph->tensors[i];
    return NULL;
}

static inline size_t elements_of(const struct tensor* tensor) {
    return tensor->dims[0] * tensor->dims[1] * tensor->dims[2] * tensor->dims[3];
}

static inline size_t bytes_of(const struct tensor* tensor) { return elements_of(tensor) * sizeof(float); }

#define COUNT(array) (sizeof(array) / sizeof *(array))
