// Symbol copies carry only a host address, and the loader chooses where a variable lies.
// dump: hipMemcpyToSymbol(symbol=weights
#include "common.h"

__constant__ int weights[N];
__device__ int totals[N] = {1, 2, 3};

__global__ void accumulate() { totals[threadIdx.x] += weights[threadIdx.x]; }

int main() {
    int host[N], *address;
    fill(host, 1);
    CHECK(hipMemcpyToSymbol(weights, host, BYTES));
    accumulate<<<1, N>>>();
    CHECK(hipGetSymbolAddress((void**)&address, totals));
    mix<<<1, N / 2>>>(address + N / 2, address, 5);
    CHECK(hipMemcpyFromSymbol(host, totals, BYTES - 8, 8));
    print("totals", host);
    show("by address", address);
}
