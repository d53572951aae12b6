// Host memory changes while kernels run, and a later kernel reads it. The argument says who writes it, and how.
#include <string>

#include "../common.h"

__global__ void produce(int* out, const int* is_enabled) {
    if (*is_enabled) out[threadIdx.x] = threadIdx.x + 1;
}
__global__ void produce_through(int* const* table, const int*, const int* is_enabled) {
    if (*is_enabled) (*table)[threadIdx.x] = threadIdx.x + 1;
}
// Its code can write to `in`, though it never does.
__global__ void add(int* out, int* in) {
    out[threadIdx.x] = in[threadIdx.x] + 1;
    if (blockIdx.x == 1) in[threadIdx.x] = 0;
}
__global__ void await(int* out, volatile int* flag) {
    while (*flag == 0) __builtin_amdgcn_s_sleep(127);
    out[threadIdx.x] = *flag;
}

__global__ void announce(int* out, volatile int* flag) {
    out[threadIdx.x] = threadIdx.x;
    *flag = 1;
}

int main(int, char** argv) {
    std::string how = argv[1];
    // The test turns this first upload into zeros, and the producer then does nothing.
    int *is_enabled = upload(1), *shared = pinned_ints(2 * N), *out = device_ints();
    memset(shared, 0, 2 * BYTES);
    if (how == "kernel") {
        produce<<<1, N>>>(shared, is_enabled);
    } else if (how == "table") {
        int** table = (int**)device_ints();
        CHECK(hipMemcpy(table, &shared, sizeof shared, hipMemcpyHostToDevice));
        produce_through<<<1, N>>>(table, shared, is_enabled);
    } else if (how == "lowered") {
        announce<<<1, N>>>(out, shared);
        while (!__atomic_load_n(shared, __ATOMIC_ACQUIRE)) usleep(100);
        usleep(20000);
        *shared = 0;
        return show("out", out), 0;
    } else if (how == "cpu") {
        add<<<1, N>>>(out, shared + N);
        fill(shared, 1);
    } else {
        await<<<1, N>>>(out, shared + N - 1);
        shared[N - 1] = 5;
    }
    // No wait that HIP could see.
    for (int i = 0; i < N && how != "flag"; i++)
        while (!__atomic_load_n(shared + i, __ATOMIC_ACQUIRE)) usleep(100);
    if (how != "flag") mix<<<1, N>>>(out, shared, 1);
    show("out", out);
}
