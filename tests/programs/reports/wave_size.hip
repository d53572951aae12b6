// After ROCm/rocm-libraries 9178. The shared memory for a reduction's partial sums is sized for waves twice as wide as
// this GPU's.
// A perfect tool says: `total` writes past the end of the launch's shared memory.
#include "report.h"

__global__ void total(const float* x, float* out) {
    extern __shared__ float partial[];
    float sum = x[threadIdx.x];
    for (int step = warpSize / 2; step; step /= 2) sum += __shfl_down(sum, step);
    if (threadIdx.x % warpSize == 0) partial[threadIdx.x / warpSize] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (int wave = 1; wave < blockDim.x / warpSize; wave++) sum += partial[wave];
    *out = sum;
}

int main(int argc, char** argv) {
    int width;
    OK(hipDeviceGetAttribute(&width, hipDeviceAttributeWarpSize, 0));
    if (!is_fixed(argc, argv)) width *= 2;
    float *x = uploaded(std::vector<float>(512, 1)), *out = uploaded(std::vector<float>(1));
    total<<<1, 512, 512 / width * sizeof(float)>>>(x, out);  // mistake
    return outcome(downloaded(out, 1)[0] == 512);
}
