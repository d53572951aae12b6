// The kernel that generated programs load and unload.
#include <hip/hip_runtime.h>

extern "C" __global__ void mix(unsigned* dst, const unsigned* src, unsigned salt) {
    dst[threadIdx.x] = dst[threadIdx.x] * 3 + src[threadIdx.x] + salt;
}
