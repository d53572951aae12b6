// What the test programs share. docs/testing.md describes the `// key: value` lines by which each directs the harness.
#pragma once
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#define EXPECT(condition)                                                 \
    do {                                                                  \
        if (!(condition)) {                                               \
            fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition); \
            exit(99);                                                     \
        }                                                                 \
    } while (0)

#define GIVES(call, expected)                                                                  \
    do {                                                                                       \
        if (hipError_t status_ = (call); status_ != (expected)) {                              \
            fprintf(stderr, "line %d: %s gave %s\n", __LINE__, #call, hipGetErrorName(status_)); \
            exit(99);                                                                          \
        }                                                                                      \
    } while (0)

#define CHECK(call) GIVES(call, hipSuccess)

constexpr int N = 64;
constexpr size_t BYTES = N * sizeof(int);

// Running it twice, in another order or not at all gives another result.
__global__ void mix(int* out, const int* in, int salt) { out[threadIdx.x] = in[threadIdx.x] * 3 + salt; }

inline void fill(int* host, int seed, int count = N) {
    for (int i = 0; i < count; i++) host[i] = seed * 1000 + i;
}

inline void print(const char* label, const int* host, int count = N) {
    unsigned digest = 0;
    for (int i = 0; i < count; i++) digest = digest * 31 + host[i];
    printf("%s: %d, ... %u\n", label, host[0], digest);
}

inline int* device_ints(int count = N) {
    int* device;
    CHECK(hipMalloc(&device, count * sizeof(int)));
    return device;
}

inline int* pinned_ints(int count = N) {
    int* pinned;
    CHECK(hipHostMalloc(&pinned, count * sizeof(int)));
    return pinned;
}

inline int* upload(int seed, int* device = device_ints()) {
    int host[N];
    fill(host, seed);
    CHECK(hipMemcpy(device, host, BYTES, hipMemcpyHostToDevice));
    return device;
}

inline void show(const char* label, const int* device) {
    int host[N];
    CHECK(hipMemcpy(host, device, BYTES, hipMemcpyDeviceToHost));
    print(label, host);
}

inline hipStream_t new_stream(unsigned flags = hipStreamNonBlocking) {
    hipStream_t stream;
    CHECK(hipStreamCreateWithFlags(&stream, flags));
    return stream;
}

inline hipEvent_t new_event() {
    hipEvent_t event;
    CHECK(hipEventCreate(&event));
    return event;
}

template <typename Work>
hipGraph_t capture(hipStream_t stream, Work work) {
    hipGraph_t graph;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    work();
    CHECK(hipStreamEndCapture(stream, &graph));
    return graph;
}

inline hipGraphExec_t instantiate(hipGraph_t graph) {
    hipGraphExec_t exec;
    CHECK(hipGraphInstantiateWithFlags(&exec, graph, 0));
    return exec;
}

// The whole of a file, in memory that the caller frees.
inline char* slurp(const char* path) {
    FILE* file = fopen(path, "rb");
    EXPECT(file && fseek(file, 0, SEEK_END) == 0);
    size_t size = ftell(file);
    char* bytes = (char*)calloc(size + 1, 1);
    rewind(file);
    EXPECT(fread(bytes, 1, size, file) == size && fclose(file) == 0);
    return bytes;
}
