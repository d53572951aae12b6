// One large launch for benches/emulator.py: `kernels gemm|reduction|elementwise`.
#include <hip/hip_runtime.h>

#include <cstring>

constexpr int SIDE = 768, TILE = 16, COUNT = 1 << 24, GROUP = 256;

__global__ void gemm(float* c, const float* a, const float* b) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < SIDE; start += TILE) {
        left[y][x] = a[row * SIDE + start + x];
        right[y][x] = b[(start + y) * SIDE + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * SIDE + column] = sum;
}

__global__ void reduction(float* sums, const float* in) {
    __shared__ float parts[GROUP];
    parts[threadIdx.x] = in[blockIdx.x * GROUP + threadIdx.x];
    for (int half = GROUP / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = parts[0];
}

__global__ void elementwise(float* out, const float* x, const float* y) {
    int at = blockIdx.x * GROUP + threadIdx.x;
    out[at] = fmaxf(0, 2 * x[at] + y[at]);
}

int main(int, char** argv) {
    float *buffers[3], first[GROUP];
    for (float*& buffer : buffers) {
        if (hipMalloc(&buffer, COUNT * sizeof(float)) || hipMemsetD32(buffer, 0x3f800000, COUNT)) return 1;
    }
    auto [out, x, y] = buffers;
    if (!strcmp(argv[1], "gemm")) gemm<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(out, x, y);
    for (int round = 0; round < 3 && !strcmp(argv[1], "reduction"); round++) reduction<<<COUNT / GROUP, GROUP>>>(out, x);
    for (int round = 0; round < 8 && !strcmp(argv[1], "elementwise"); round++) elementwise<<<COUNT / GROUP, GROUP>>>(out, x, y);
    return hipMemcpy(first, out, sizeof first, hipMemcpyDeviceToHost);
}
