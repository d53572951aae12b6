// One small bug for each experiment, chosen by the first argument.
#include <cmath>
#include <string>

#include "../common.h"

__device__ int counter[2];

__global__ void scale(float* out, const float* in, float factor) { out[threadIdx.x] = in[threadIdx.x] * factor; }
__global__ void divide(float* data, float by) { data[threadIdx.x] /= threadIdx.x == 5 ? by : 1; }
__global__ void subtract_itself(float* out, const float* in, const float* same) {
    out[threadIdx.x] = in[threadIdx.x] - same[threadIdx.x];
}
__global__ void accumulate(float* out, const float* in, float beta) {
    out[threadIdx.x] = in[threadIdx.x] + beta * out[threadIdx.x];
}
__global__ void poke(float* data, long index) { data[index] = 1; }
__global__ void stamp(float* out) { *(long long*)out = wall_clock64(); }
__global__ void count(int by) { counter[1] += by; }
__global__ void spin(volatile int* flag) {
    while (*flag == 0) __builtin_amdgcn_s_sleep(127);
}

static float* floats(int count = N) { return (float*)device_ints(count); }

static float* ramp() {
    float host[N], *device = floats();
    for (int i = 0; i < N; i++) host[i] = i + 0.5f;
    CHECK(hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice));
    return device;
}

int main(int, char** argv) {
    std::string bug = argv[1];
    float *in = ramp(), *out = floats();
    hipStream_t stream = new_stream();
    auto work = [&] {
        scale<<<1, N, 0, stream>>>(out, in, 2);
        if (bug.find("fault") == 0) poke<<<1, 1, 0, stream>>>(out, 1L << 38);
        if (bug.find("nan") == 0) divide<<<1, N, 0, stream>>>(out, 0);
        if (bug.find("nan") == 0) subtract_itself<<<1, N, 0, stream>>>(out, out, out);
        if (bug == "overrun") poke<<<1, 1, 0, stream>>>(out, N + 1);
        if (bug == "clock") stamp<<<1, 1, 0, stream>>>(out);
        scale<<<1, N, 0, stream>>>(out, out, 3);
    };
    if (bug.find("graph") != std::string::npos) {
        CHECK(hipGraphLaunch(instantiate(capture(stream, work)), stream));
    } else if (bug == "beta") {
        accumulate<<<1, N, 0, stream>>>(out, in, 0);
    } else if (bug == "neighbours") {
        // Whole pages leave no room between allocations.
        float *first = floats(1024), *second = floats(1024);
        scale<<<1, N, 0, stream>>>(first + 1024 - N + atoi(argv[2]), in, 2);
        scale<<<1, N, 0, stream>>>(second, in, 2);
        out = second;
    } else if (bug == "managed") {
        float* managed;
        CHECK(hipMallocManaged(&managed, BYTES));
        poke<<<1, 1, 0, stream>>>(managed, N);
        work();
    } else if (bug == "hang") {
        int* flag = device_ints();
        CHECK(hipMemset(flag, 0, BYTES));
        CHECK(hipDeviceSynchronize());
        work();
        spin<<<1, 1, 0, stream>>>(flag);
        work();
        alarm(1);
    } else {
        work();
        count<<<1, 1, 0, stream>>>(7);
    }
    CHECK(hipStreamSynchronize(stream));
    show("out", (int*)out);
}
