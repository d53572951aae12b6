// What the backend asks of its plugin. No program sees this interface, so it is simpler than hipDNN's own.
#pragma once
#include "graph.h"

enum { DIRECT_ENGINE = 7001, STAGED_ENGINE = 7002, MAX_ENGINES = 2 };

struct engine {
    int64_t id;
    const char* name;
};

// A variant pack.
struct buffers {
    size_t count;
    const int64_t* uids;
    void* const* pointers;
    char* workspace;
};

// The plugin's part of a handle, and of a plan.
struct session;
struct context;

struct plugin {
    // The best comes first.
    size_t (*list_engines)(struct engine engines[MAX_ENGINES]);
    struct session* (*open)(void);
    void (*close)(struct session*);
    bool (*set_stream)(struct session*, hipStream_t);
    size_t (*workspace_size)(int64_t engine, const struct graph*);
    // These two return what went wrong, or NULL.
    const char* (*prepare)(struct session*, int64_t engine, const struct graph*, struct context**);
    const char* (*execute)(struct session*, const struct context*, const struct buffers*);
    void (*release)(struct context*);
};
