// A wrong result that no copy carries is found too.
// verdict: diverged
// report: "buffer":"managed1"
// not on the cpu: gives another value in each run
#include "common.h"

__global__ void stamp(long long* out) {
    // Some of its bytes keep their old value in one run and not in the other.
    out[threadIdx.x] = wall_clock64() * (threadIdx.x + 1) & 0x010101010101ff;
}

int main() {
    long long* managed;
    CHECK(hipMallocManaged(&managed, N * sizeof *managed));
    stamp<<<1, N>>>(managed);
    CHECK(hipDeviceSynchronize());
    show("an unrelated buffer, which does match", upload(1));
}
