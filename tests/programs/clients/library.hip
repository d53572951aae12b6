// Device code with several kernels, texture references and a managed variable, to load as a library or a module.
#include <hip/hip_runtime.h>

texture<int, 1> row;
texture<int, 2> square;
__managed__ int shared[64];

extern "C" __global__ void twice(int* data) { data[threadIdx.x] *= 2; }

extern "C" __global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }

extern "C" __global__ void from_row(int* out) { out[threadIdx.x] = tex1Dfetch(row, threadIdx.x) + 1; }

extern "C" __global__ void from_square(int* out) { out[threadIdx.x] = tex2D(square, threadIdx.x / 8, threadIdx.x % 8); }

extern "C" __global__ void from_shared(int* out) { out[threadIdx.x] = shared[threadIdx.x]; }
