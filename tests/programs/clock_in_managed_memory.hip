// A wrong result that no copy carries is found too.
// verdict: diverged
// report: "buffer":"managed1"
#include "common.h"

__global__ void stamp(long long* out) { *out = wall_clock64(); }

int main() {
    long long* managed;
    CHECK(hipMallocManaged(&managed, sizeof *managed));
    stamp<<<1, 1>>>(managed);
    CHECK(hipDeviceSynchronize());
    show("an unrelated buffer, which does match", upload(1));
}
