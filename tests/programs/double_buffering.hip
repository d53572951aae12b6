// The CPU fills the next slot of pinned memory while kernels may still be reading the earlier ones.
// mutate: launch
#include "common.h"

int main() {
    int *slots = pinned_ints(4 * N), *out = device_ints(4 * N);
    for (int slot = 0; slot < 4; slot++) {
        fill(slots + slot * N, slot + 1);
        mix<<<1, N>>>(out + slot * N, slots + slot * N, slot);
    }
    for (int slot = 0; slot < 4; slot++) show("out", out + slot * N);
}
