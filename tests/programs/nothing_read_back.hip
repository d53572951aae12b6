// Copying the CPU's own bytes from host to host proves nothing either.
// verdict: incomplete
// checked: 0
// report: nothing was compared
#include "common.h"

int main() {
    int *data = upload(1), from[N] = {}, to[N];
    mix<<<1, N>>>(data, data, 1);
    CHECK(hipMemcpy(to, from, BYTES, hipMemcpyHostToHost));
    CHECK(hipDeviceSynchronize());
}
