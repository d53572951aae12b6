// Keeps a stream busy for a time, whatever the GPU's speed.
#pragma once
#include "common.h"

__global__ void spin(long long ticks) {
    for (long long start = wall_clock64(); wall_clock64() - start < ticks;) __builtin_amdgcn_s_sleep(100);
}

inline void take_time(long long milliseconds, hipStream_t stream = nullptr) {
    int kilohertz;
    CHECK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    spin<<<1, 1, 0, stream>>>(milliseconds * kilohertz);
}
