// No argument leads to a `__managed__` variable.
// mutate: launch
#include "common.h"

__managed__ int counters[N] = {5};

__global__ void advance() { counters[threadIdx.x] = counters[threadIdx.x] * 2 + 1; }

int main() {
    for (int round = 0; round < 3; round++) {
        counters[round + 1] += 10;
        advance<<<1, N>>>();
        CHECK(hipDeviceSynchronize());
        print("counters", counters);
    }
}
