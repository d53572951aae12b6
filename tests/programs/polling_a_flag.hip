// The program never waits through HIP: it watches a flag that the kernel sets after its results.
// mutate: launch
#include "common.h"

__global__ void produce(int* out, int* flag, const int* in) {
    out[threadIdx.x] = in[threadIdx.x] * 2;
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) atomicExch_system(flag, 1);
}

int main() {
    int* shared = pinned_ints(N + 1);
    shared[N] = 0;
    produce<<<1, N>>>(shared, shared + N, upload(1));
    while (!__atomic_load_n(shared + N, __ATOMIC_ACQUIRE)) usleep(100);
    print("shared", shared);
    CHECK(hipHostFree(shared));
}
