// Pointers that no scan of the arguments could be sure of, beside an integer that looks like one.
// mutate: launch
// translated: no
#include "common.h"

struct __attribute__((packed)) Hidden {
    char tag;
    int* unaligned;
    unsigned high, padding[160], low;
    size_t lookalike;
};

__global__ void gather(int* out, Hidden hidden) {
    int* split = (int*)(size_t(hidden.high) << 32 | hidden.low);
    out[threadIdx.x] = hidden.unaligned[threadIdx.x] + split[threadIdx.x];
    if (threadIdx.x == 0) ((size_t*)(out + N))[0] = hidden.lookalike ^ 1;
}

int main() {
    int *a = upload(1), *b = upload(2), *out = device_ints(N + 2);
    gather<<<1, N>>>(out, {'x', a, unsigned(size_t(b) >> 32), {}, unsigned(size_t(b)), size_t(a)});
    show("out", out);
    size_t echoed;
    CHECK(hipMemcpy(&echoed, out + N, sizeof echoed, hipMemcpyDeviceToHost));
    EXPECT(echoed == (size_t(a) ^ 1));
}
