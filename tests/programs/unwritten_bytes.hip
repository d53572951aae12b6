// A correct program that reads back a half-used buffer.
// verdict: incomplete
// report: --ignore-unwritten
#include "common.h"

int main() {
    int *half_used = device_ints(), host[N];
    mix<<<1, N / 2>>>(half_used, upload(1), 1);
    CHECK(hipMemcpy(host, half_used, BYTES, hipMemcpyDeviceToHost));
    print("used", host, N / 2);
}
