// What a replay on the CPU must run, or refuse: `runs NAME`.
#include "../common.h"

#include <hip/hip_cooperative_groups.h>

#include <map>
#include <string>

__global__ void greet(const char* name) { printf("%s from thread %u: %.2f \x1b[2J\n", name, threadIdx.x, threadIdx.x / 4.0); }

__global__ void approximate(float* out, const int* in) { out[threadIdx.x] = __expf(in[threadIdx.x] / 1000.f); }

__global__ void divide(float* out, const int* in) { out[threadIdx.x] = 7.f / in[threadIdx.x] + 5000 / in[threadIdx.x]; }

__global__ void add_floats(float* total, const int* in) { atomicAdd(total, in[threadIdx.x] / 8.f); }

__global__ void allocate(int* out) {
    int* own = (int*)malloc(4);
    *(volatile int*)own = 1;
    out[threadIdx.x] = *(volatile int*)own;
}

__global__ void together(int* out) {
    out[blockIdx.x] = blockIdx.x + 1;
    cooperative_groups::this_grid().sync();
    out[8 + blockIdx.x] = out[(blockIdx.x + 1) % gridDim.x];
}

__global__ void iterate(int* out, int rounds) {
    unsigned state = threadIdx.x;
    for (int round = 0; round < rounds; round++) state = state * state + round;
    out[threadIdx.x] = state;
}

static void run(void (*kernel)(float*, const int*)) {
    int *in = upload(1), *between = upload(0), *out = device_ints();
    kernel<<<1, N>>>((float*)between, in);
    mix<<<1, N>>>(out, between, 0);
    show("out", out);
}

static const std::map<std::string, void (*)()> RUNS = {
    {"printf", [] {
         char* name = (char*)device_ints();
         CHECK(hipMemcpy(name, "hello", 6, hipMemcpyHostToDevice));
         greet<<<1, 3>>>(name);
         int* out = upload(1);
         mix<<<1, N>>>(out, out, 1);
         show("out", out);
     }},
    {"approximate", [] { run(approximate); }},
    {"divide", [] { run(divide); }},
    {"add_floats", [] { run(add_floats); }},
    {"malloc", [] {
         int* out = device_ints();
         allocate<<<1, N>>>(out);
         show("out", out);
     }},
    {"together", [] {
         int* out = upload(1);
         void* arguments[] = {&out};
         CHECK(hipLaunchCooperativeKernel(together, 4, 1, arguments, 0, nullptr));
         show("out", out);
     }},
    {"peer", [] {
         int* theirs = upload(1);
         CHECK(hipSetDevice(1));
         mix<<<1, N>>>(theirs, theirs, 1);
         CHECK(hipDeviceSynchronize());
     }},
    // These two take far too long, so they are for a GPU that skips its kernels.
    {"slow", [] {
         int* out = device_ints();
         iterate<<<1, N>>>(out, 1 << 30);
         show("out", out);
     }},
    {"vast", [] {
         int* out = device_ints();
         iterate<<<1 << 25, N>>>(out, 1 << 16);
         show("out", out);
     }},
};

int main(int, char** argv) { RUNS.at(argv[1])(); }
