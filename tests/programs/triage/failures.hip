// One failure for each first argument. With `fixed` as the second, the mistake is gone. A comment marks each one's line.
#include <cassert>
#include <cmath>
#include <map>
#include <string>

#include "../common.h"

constexpr int STEPS = 1000;
bool fixed;
const char* own_path;

__global__ void add(float* data, float amount) { data[threadIdx.x] += amount; }
__global__ void root(float* out, const float* in) { out[threadIdx.x] = sqrtf(in[threadIdx.x]); }
__global__ void clean(float* data) { data[threadIdx.x] = isnan(data[threadIdx.x]) ? 0 : data[threadIdx.x]; }
__global__ void grow(float* out, const float* in) { out[threadIdx.x] = in[threadIdx.x] * 1e30f; }
__global__ void subtract(float* out, const float* a, const float* b) { out[threadIdx.x] = a[threadIdx.x] - b[threadIdx.x]; }
__global__ void advance(long* place, long by) { *place += by; }
__global__ void store_at(float* out, const long* place) { out[*place / STEPS] = 1; }
__global__ void produce(float* out, float value) { out[threadIdx.x] = value; }
__global__ void consume(float* out, const float* in) { out[threadIdx.x] = in[threadIdx.x] + 1; }
__global__ void mark_unused(int* ids) { ids[threadIdx.x] = -1; }
__global__ void accumulate(float* sums, const float* in) { atomicAdd(sums + threadIdx.x, in[threadIdx.x]); }
__global__ void scatter(float* rows, const float* row_number) { rows[int(*row_number) * N + threadIdx.x] = -1; }
__global__ void insist(const char* text, bool is_fine) { assert(is_fine || !text[0]); }
__global__ void pick(long* place, const float* scores) { *place = scores[0] >= 0 ? 0 : 1L << 45; }
__global__ void dawdle(float* out, int rounds) {
    float value = *out;
    for (int i = 0; i < rounds; i++) value = value / 2 + 1;
    *out = value;
}
__global__ void stamp(long long* out) { *out = wall_clock64(); }

float* floats(float value, float* device = (float*)device_ints(), int count = N) {
    float host[4 * N];
    for (float& number : host) number = value;
    CHECK(hipMemcpy(device, host, count * sizeof(float), hipMemcpyHostToDevice));
    return device;
}

float first_of(const float* device) {
    float host[N];
    CHECK(hipMemcpy(host, device, BYTES, hipMemcpyDeviceToHost));
    return host[0];
}

float* new_pool() { return (float*)device_ints(1 << 19); }

// NaNs that are made on purpose, and never come out.
void mask(float* scratch) {
    root<<<1, N>>>(scratch, floats(-1));
    clean<<<1, N>>>(scratch);
}

int nan_after_many_steps() {
    float *level = floats(700.5f), *result = floats(0);
    mask(floats(0));
    for (int step = 0; step < STEPS; step++) {
        add<<<1, N>>>(level, fixed ? 1 : -1);
        root<<<1, N>>>(result, level);  // nan
        if (step % 100 == 99) first_of(result);
    }
    return 0;
}

int overflow() {
    float *large = floats(fixed ? 1 : 1e20f), *larger = floats(0), *result = floats(0);
    grow<<<1, N>>>(larger, large);
    subtract<<<1, N>>>(result, larger, larger);  // overflow
    return first_of(result) != 0;
}

int uploaded_nan() {
    float* result = floats(0);
    consume<<<1, N>>>(result, floats(fixed ? 0 : NAN));  // uploaded
    return first_of(result) != 1;
}

int fault_after_many_steps() {
    float* out = floats(0);
    long* place = (long*)floats(0);
    for (int step = 0; step < STEPS; step++) {
        advance<<<1, 1>>>(place, fixed ? 1 : step < 900 ? 0 : 1L << 45);
        store_at<<<1, 1>>>(out, place);  // fault
        if (hipDeviceSynchronize()) return 1;
    }
    return 0;
}

int nan_that_becomes_an_index() {
    float *level = floats(3.5f), *scores = floats(0), *out = floats(0);
    long* place = (long*)floats(0);
    for (int step = 0; step < 6; step++) {
        add<<<1, N>>>(level, fixed ? 1 : -1);
        root<<<1, N>>>(scores, level);
        pick<<<1, 1>>>(place, scores);
        store_at<<<1, 1>>>(out, place);  // index
    }
    return hipDeviceSynchronize() != hipSuccess;
}

int race_among_many_steps() {
    hipStream_t one = new_stream(), other = new_stream();
    float *shared = floats(0), *result = floats(0), *level = floats(0);
    for (int step = 0; step < STEPS; step++) {
        add<<<1, N, 0, one>>>(level, 1);
        produce<<<1, N, 0, one>>>(shared, step);
        if (fixed || step != 700) CHECK(hipStreamSynchronize(one));
        consume<<<1, N, 0, other>>>(result, shared);  // race
        CHECK(hipDeviceSynchronize());
        if (step == 700) first_of(result);
    }
    return 0;
}

int free_among_many_steps() {
    float *level = floats(0), *old = floats(1);
    for (int step = 0; step < STEPS; step++) {
        add<<<1, N>>>(level, 1);
        if (step == 300 && !fixed) CHECK(hipFree(old));
        if (step == 600) consume<<<1, N>>>(level, old);  // freed
    }
    return hipDeviceSynchronize() != hipSuccess;
}

// A long chain of nodes, whose last two lack the edge between them.
int graph_without_an_edge() {
    float *level = floats(0), *shared = floats(0), *result = floats(0), amount = 1;
    hipGraph_t graph;
    CHECK(hipGraphCreate(&graph, 0));
    auto node = [&](void* kernel, void* first, void* second, hipGraphNode_t after) {
        void* args[] = {first, second};
        hipKernelNodeParams params = {.blockDim = N, .func = kernel, .gridDim = 1, .kernelParams = args};
        hipGraphNode_t added;
        CHECK(hipGraphAddKernelNode(&added, graph, after ? &after : nullptr, after != nullptr, &params));  // nodes
        return added;
    };
    hipGraphNode_t last = nullptr;
    for (int i = 0; i < 40; i++) last = node((void*)add, &level, &amount, last);
    hipGraphNode_t producer = node((void*)produce, &shared, &amount, last);
    node((void*)consume, &result, &shared, fixed ? producer : last);
    CHECK(hipGraphLaunch(instantiate(graph), nullptr));
    first_of(result);
    return 0;
}

int staging_buffer_refilled() {
    int *staging = pinned_ints(), *device = device_ints();
    hipStream_t stream = new_stream();
    fill(staging, 1);
    dawdle<<<1, 1, 0, stream>>>(floats(0), 200000);
    CHECK(hipMemcpyAsync(device, staging, BYTES, hipMemcpyHostToDevice, stream));  // staging
    if (fixed) CHECK(hipStreamSynchronize(stream));
    fill(staging, 2);
    CHECK(hipMemcpyAsync(device_ints(), staging, BYTES, hipMemcpyHostToDevice, stream));
    CHECK(hipStreamSynchronize(stream));
    show("device", device);
    return 0;
}

int sum_into_a_used_block() {
    float *pool = new_pool(), *sums = pool + 1024, *result = pool + 2048;
    mark_unused<<<1, N>>>((int*)sums);
    if (fixed) CHECK(hipMemset(sums, 0, BYTES));
    accumulate<<<1, N>>>(sums, floats(1, pool));  // leftovers
    consume<<<1, N>>>(result, sums);
    return first_of(result) != 2;
}

int store_into_the_next_block() {
    float *pool = new_pool(), *rows = pool + N, *weights = floats(1, pool + 3 * N), *result = pool + 8 * N;
    scatter<<<1, N>>>(rows, floats(fixed ? 1 : 2, pool));  // stray
    consume<<<1, N>>>(result, weights);
    return first_of(result) != 2;
}

int graph_of_an_evicted_block() {
    float *pool = new_pool(), *table = floats(1, pool), *result = pool + 1024;
    hipStream_t stream = new_stream(hipStreamDefault);
    hipGraphExec_t exec = instantiate(capture(stream, [&] { consume<<<1, N, 0, stream>>>(result, table); }));  // evicted
    floats(5, fixed ? pool + 2048 : pool, 3 * N);
    CHECK(hipGraphLaunch(exec, stream));
    return first_of(result) != 2;
}

// The program's own path is in its code, in its data and in its command line.
int assertion() {
    char* text = (char*)device_ints(1024);
    CHECK(hipMemcpy(text, own_path, strlen(own_path) + 1, hipMemcpyHostToDevice));
    insist<<<1, 1>>>(text, fixed);  // assertion
    return hipDeviceSynchronize() != hipSuccess;
}

int refused_call() {
    first_of(floats(1));
    CHECK(hipSetDevice(fixed ? 0 : 99));  // refused
    return 0;
}

int clock_in_the_result() {
    float* result = floats(0);
    stamp<<<1, 1>>>((long long*)result);  // clock
    first_of(result);
    return 0;
}

int unrelated_exit() {
    float* result = floats(0);
    consume<<<1, N>>>(result, floats(1));
    first_of(result);
    return 7;
}

int main(int argc, char** argv) {
    const std::map<std::string, int (*)()> cases = {
        {"nan", nan_after_many_steps},     {"overflow", overflow},
        {"uploaded", uploaded_nan},        {"fault", fault_after_many_steps},
        {"race", race_among_many_steps},   {"freed", free_among_many_steps},
        {"nodes", graph_without_an_edge},  {"leftovers", sum_into_a_used_block},
        {"stray", store_into_the_next_block}, {"evicted", graph_of_an_evicted_block},
        {"assertion", assertion},          {"refused", refused_call},
        {"clock", clock_in_the_result},    {"unrelated", unrelated_exit},
        {"staging", staging_buffer_refilled}, {"index", nan_that_becomes_an_index},
    };
    fixed = argc > 2 && !strcmp(argv[2], "fixed");
    own_path = argv[0];
    return cases.at(argv[1])();
}
