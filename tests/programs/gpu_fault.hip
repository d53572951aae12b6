// A kernel writes to memory that has been freed.
// exit: 1
// verdict: reproduced
// report: hipErrorIllegalAddress
// doctor: gpu-fault
// doctor: use-after-free
// check: use-after-free
#include "common.h"

int main() {
    int *data = upload(1), count = getenv("SMALL") ? 2 * N : 4 << 20, *freed = device_ints(count);
    show("data", data);
    CHECK(hipFree(freed));
    mix<<<1, N>>>(freed + count / 2, data, 1);
    GIVES(hipDeviceSynchronize(), hipErrorIllegalAddress);
    return 1;
}
