// Copies between two GPUs, and a kernel that reads the other one's memory.
// gpus: 2
#include "common.h"

int main() {
    int* first = upload(1);
    CHECK(hipSetDevice(1));
    int *second = device_ints(), *third = device_ints();
    CHECK(hipMemcpyPeer(second, 1, first, 0, BYTES));
    show("copied", second);
    CHECK(hipDeviceEnablePeerAccess(0, 0));
    mix<<<1, N>>>(third, first, 1);
    show("read", third);
}
