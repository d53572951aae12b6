// No replay can read the same time.
// verdict: diverged
// report: "call":"hipMemcpyAsync"
// report: "buffer":"dev1"
// report: "last_kernel":"stamp(long long*)"
// not on the cpu: gives another value in each run
#include "common.h"

__global__ void stamp(long long* out) { out[0] = out[1] = 0, out[2] = wall_clock64(); }

int main() {
    long long *device = (long long*)device_ints(), *host = (long long*)pinned_ints();
    stamp<<<1, 1>>>(device);
    CHECK(hipMemcpyAsync(host, device, 24, hipMemcpyDeviceToHost));
    CHECK(hipDeviceSynchronize());
    EXPECT(host[2] != 0);
}
