// Results that differ in their last bits from run to run, as another GPU model's do.
// verdict: diverged
// not on the cpu: gives another value in each run
#include "common.h"

__global__ void noisy(float* out) { out[threadIdx.x] = 100 + (wall_clock64() * (threadIdx.x + 1) % 1021) * 1e-5f; }

int main() {
    float *device = (float*)device_ints(), host[N];
    noisy<<<1, N>>>(device);
    CHECK(hipMemcpy(host, device, BYTES, hipMemcpyDeviceToHost));
    float* pinned = (float*)pinned_ints(16 * N);
    for (int i = 0; i < 16; i++) noisy<<<1, N>>>(pinned + i * N);
    CHECK(hipDeviceSynchronize());
    printf("%.1f %.1f\n", host[1], pinned[1]);
}
