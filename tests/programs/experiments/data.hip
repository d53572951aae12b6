// data [fault|hang|huge]: launches whose values are known, for the viewer's data screen.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <string>

constexpr int COUNT = 256;

__global__ void count_up(float* numbers) {
    numbers[threadIdx.x] = threadIdx.x;
    if (threadIdx.x == 0) printf("a kernel prints this\n");
}

// The first 16 become NaNs.
__global__ void take_roots(const float* from, float* to) { to[threadIdx.x] = sqrtf(from[threadIdx.x] - 16); }

__global__ void add(float* numbers, float amount) { numbers[threadIdx.x] += amount; }

__global__ void stray(float* numbers, long offset) { numbers[offset] = 1; }

__global__ void spin(volatile float* numbers) {
    while (numbers[0] != -1) {}
}

void check(hipError_t status) {
    if (status != hipSuccess) exit(1);
}

int main(int argc, char** argv) {
    std::string mode = argc > 1 ? argv[1] : "";
    float *numbers, *roots, last;
    check(hipMalloc(&numbers, mode == "huge" ? 320 << 20 : COUNT * sizeof(float)));
    check(hipMalloc(&roots, COUNT * sizeof(float)));
    count_up<<<1, COUNT>>>(numbers);
    take_roots<<<1, COUNT>>>(numbers, roots);
    check(hipDeviceSynchronize());

    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t exec;
    check(hipStreamCreate(&stream));
    check(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (float amount : {1000, 2000}) add<<<1, COUNT, 0, stream>>>(numbers, amount);
    check(hipStreamEndCapture(stream, &graph));
    check(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    for (int round = 0; round < 2; round++) check(hipGraphLaunch(exec, stream));
    check(hipStreamSynchronize(stream));

    if (mode == "fault") stray<<<1, 1>>>(numbers, 1L << 36);
    if (mode == "hang") spin<<<1, 1>>>(numbers);
    add<<<1, COUNT>>>(numbers, 1);
    if (mode == "hang") _exit(0);
    check(hipMemcpy(&last, numbers, sizeof last, hipMemcpyDeviceToHost));
}
