// Kernels to run in place of those in bugs.hip and clients/kernel.hip.
#include <hip/hip_runtime.h>

__global__ void poke(float* data, long index) { data[index % 64] = 1; }
__global__ void scale(float* out, const float* in, float factor) { out[threadIdx.x] = in[threadIdx.x] + factor; }
__global__ void divide(float* data, double by) { data[threadIdx.x] /= by; }
__global__ void accumulate(float* out, const float* in, float beta) {
    out[threadIdx.x] = beta == 0 ? in[threadIdx.x] : in[threadIdx.x] + beta * out[threadIdx.x];
}
