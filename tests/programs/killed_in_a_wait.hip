// A healthy job that is killed during a wait has not hung.
// exit: 137
// checked: 256
// mutate: upload
// dump: hipDeviceSynchronize() <unfinished>
#include <signal.h>

#include "common.h"

__global__ void take_time(long long ticks) {
    for (long long start = wall_clock64(); wall_clock64() - start < ticks;) __builtin_amdgcn_s_sleep(100);
}

int main() {
    int kilohertz;
    CHECK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    int* data = upload(1);
    mix<<<1, N>>>(data, data, 1);
    show("data", data);
    fflush(stdout);
    take_time<<<1, 1>>>(2000LL * kilohertz);
    signal(SIGALRM, [](int) { raise(SIGKILL); });
    alarm(1);
    CHECK(hipDeviceSynchronize());
}
