// One allocation holds many tensors, and a kernel reads a little past its end, as vector loads do.
// Addresses are reused for other kinds of memory.
// translated: no
#include "common.h"

__global__ void over_read(int* out, const int* in) {
    int past_the_end = __builtin_nontemporal_load(in + N + threadIdx.x);
    asm volatile("" ::"v"(past_the_end));
    out[threadIdx.x] += in[threadIdx.x] + (size_t(in) & 0xfff);
}

int main() {
    for (int round = 0; round < 3; round++) {
        int* scratch = round == 1 ? pinned_ints(1 << 20) : device_ints(1 << 20);
        CHECK(round == 1 ? hipHostFree(scratch) : hipFree(scratch));
    }
    constexpr int ARENA = 3 * 1024;
    int* arena = device_ints(ARENA);
    over_read<<<1, N>>>(upload(1, arena + 100), upload(2, arena + ARENA - N));
    show("tensor", arena + 100);
}
