// Device code for the programs that load modules. Builds with another SALT have the same kernel name.
#include <hip/hip_runtime.h>

__device__ int bias = SALT;

extern "C" __global__ void blend(int* data, char small, double large) {
    data[threadIdx.x] = data[threadIdx.x] * SALT + small + int(large) + bias;
}
