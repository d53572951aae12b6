// A kernel waits for ever, and the program is killed in its wait.
// exit: 137
// verdict: reproduced
// replay: --timeout 1
// dump: hipDeviceSynchronize() <unfinished>
// check: hang
#include <signal.h>

#include "common.h"

__global__ void wait_for(volatile int* flag) {
    while (!*flag) __builtin_amdgcn_s_sleep(100);
}

int main() {
    int* flag = device_ints();
    CHECK(hipMemset(flag, 0, BYTES));
    wait_for<<<1, 1>>>(flag);
    signal(SIGALRM, [](int) { raise(SIGKILL); });
    alarm(1);
    while (getenv("POLL") && hipStreamQuery(nullptr) == hipErrorNotReady) usleep(5000);
    CHECK(hipDeviceSynchronize());
}
