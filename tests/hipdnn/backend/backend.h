// The inside of the stand-in for libhipdnn_backend.so. docs/testing.md says what it is for.
#pragma once
#include "plugin.h"

struct hipdnnHandle {
    struct session* session;
    hipStream_t stream;
};

struct attribute {
    struct attribute* next;
    hipdnnBackendAttributeName_t name;
    hipdnnBackendAttributeType_t type;
    int64_t count;
    // A descriptor is stored as a reference to its object.
    _Alignas(8) char elements[];
};

struct object {
    hipdnnBackendDescriptorType_t type;
    int references;
    bool finalized;
    struct attribute* attributes;
    // Of an operation graph or a plan.
    struct graph graph;
    struct context* context;
};

// What a program holds. Several can share one object, which outlives them while another object refers to it.
struct HipdnnBackendDescriptor {
    struct object* object;
};

extern const struct plugin* plugin;
// NULL if the plugin does not offer it.
const char* engine_name(int64_t id);

// Keeps the message as this thread's last error.
hipdnnStatus_t fail(hipdnnStatus_t status, const char* message);
#define REQUIRE(condition, status) \
    if (!(condition)) return fail(HIPDNN_STATUS_##status, "not true: " #condition)
#define PASS_ON(call)                   \
    do {                                \
        hipdnnStatus_t status = (call); \
        if (status) return status;      \
    } while (0)

struct object* new_object(hipdnnBackendDescriptorType_t type);
void release(struct object* object);
// Takes over the caller's reference.
hipdnnBackendDescriptor_t wrap(struct object* object);
void store(struct object* object, hipdnnBackendAttributeName_t name, hipdnnBackendAttributeType_t type, int64_t count, const void* elements);
const struct attribute* find(const struct object* object, hipdnnBackendAttributeName_t name);
// The first element, or zero if the attribute is not set.
#define VALUE(type, object, name)                                       \
    ({                                                                  \
        const struct attribute* found = find(object, HIPDNN_ATTR_##name); \
        found && found->count ? *(type const*)found->elements : (type)0; \
    })
#define CHILD(parent, name) VALUE(struct object*, parent, name)
#define IS_FINALIZED(descriptor, kind) \
    (descriptor && descriptor->object->type == HIPDNN_BACKEND_##kind##_DESCRIPTOR && descriptor->object->finalized)

// Gives the configuration a new, finalized engine.
void configure(struct object* config, struct object* graph, int64_t engine);
hipdnnStatus_t prepare_plan(struct object* plan, hipdnnHandle_t handle, int64_t engine);
bool is_supported(const struct graph* graph);
