// What a kernel prints at replay must not get into the report.
// exit: 1
// verdict: reproduced
// report: hipErrorLaunchFailure
// doctor: gpu-fault
// check: gpu-fault
#include <cassert>

#include "common.h"

__global__ void check(const int* data) {
    printf("checking %d\n", data[0]);
    assert(data[0] == 0);
}

int main() {
    // HIP prints addresses with its report.
    EXPECT(freopen("/dev/null", "w", stdout) && freopen("/dev/null", "w", stderr));
    check<<<1, 1>>>(upload(1));
    return hipDeviceSynchronize() != hipSuccess;
}
