// The program sleeps instead of waiting, so no call shows what it read.
// verdict: incomplete
// report: exited without waiting
#include "common.h"

int main() {
    int *data = upload(1), *pinned = pinned_ints();
    show("data", data);
    CHECK(hipMemcpyAsync(pinned, data, BYTES, hipMemcpyDeviceToHost));
    usleep(100000);
}
