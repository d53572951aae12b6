// A kernel writes to memory that has been freed.
// exit: 1
// verdict: reproduced
// report: hipErrorIllegalAddress
#include "common.h"

int main() {
    int *data = upload(1), *freed = device_ints(4 << 20);
    show("data", data);
    CHECK(hipFree(freed));
    mix<<<1, N>>>(freed + (2 << 20), data, 1);
    GIVES(hipDeviceSynchronize(), hipErrorIllegalAddress);
    return 1;
}
