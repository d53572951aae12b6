// HIP runs the host functions of all streams on one thread. The first stream's comes first here only because the
// program sleeps, so at replay the second's arrives before its turn and blocks that thread.
#include "common.h"

__global__ void take_time(long long ticks) {
    for (long long start = wall_clock64(); wall_clock64() - start < ticks;) __builtin_amdgcn_s_sleep(100);
}

int main() {
    int kilohertz, *data[2] = {upload(1), upload(2)}, *staging[2] = {pinned_ints(), pinned_ints()};
    hipStream_t streams[2] = {new_stream(), new_stream()};
    CHECK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    for (int i = 0; i < 2; i++) {
        mix<<<1, N, 0, streams[i]>>>(data[i], data[i], 1);
        take_time<<<1, 1, 0, streams[i]>>>((i == 0 ? 300LL : 100LL) * kilohertz);
        CHECK(hipMemcpyAsync(staging[i], data[i], BYTES, hipMemcpyDeviceToHost, streams[i]));
        CHECK(hipLaunchHostFunc(streams[i], [](void* ints) { ((int*)ints)[0] += 5; }, staging[i]));
        CHECK(hipMemcpyAsync(data[i], staging[i], BYTES, hipMemcpyHostToDevice, streams[i]));
        if (i == 0) usleep(250000);
    }
    CHECK(hipDeviceSynchronize());
    for (int* result : data) show("data", result);
}
