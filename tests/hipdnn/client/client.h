// The steps that the client's cases are made of.
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

typedef hipdnnBackendDescriptor_t descriptor;

#define EXPECT(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), exit(1)
#define CHECK(call) EXPECT((call) == 0)
#define SET(target, name, type, count, elements) \
    CHECK(hipdnnBackendSetAttribute(target, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, count, elements))
#define GET(source, name, type, capacity, count, elements) \
    CHECK(hipdnnBackendGetAttribute(source, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, capacity, count, elements))
#define CREATE(kind)                                                                      \
    ({                                                                                    \
        descriptor made;                                                                  \
        CHECK(hipdnnBackendCreateDescriptor(HIPDNN_BACKEND_##kind##_DESCRIPTOR, &made)); \
        made;                                                                             \
    })
#define DESTROY(target) CHECK(hipdnnBackendDestroyDescriptor(target))

extern hipdnnHandle_t handle;

// graphs.c
struct graph convolution_and_relu(void);
struct graph scaled_convolution(void);
struct graph residual_block(void);
// Takes the values of the inputs, by uid, and fills in the others.
void compute_on_cpu(const struct graph* graph, float* values[MAX_TENSORS]);

// steps.c
descriptor finalized(descriptor target);
descriptor from_descriptors(const struct graph* graph);
descriptor from_bytes(const struct blob* blob);
descriptor from_json(const struct blob* blob);
// Each of these three destroys the descriptor that it is given.
descriptor config_by_heuristics(descriptor graph);
descriptor config_by_id(descriptor graph, int64_t engine);
descriptor plan_of(descriptor config);
enum workspace { ENOUGH_WORKSPACE, SHORT_WORKSPACE, NULL_WORKSPACE };
// Executes the plan, checks its result against the CPU's, and destroys it.
void run(const struct graph* graph, descriptor plan, enum workspace workspace);
