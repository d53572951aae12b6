// Kernels whose machine code is read, and not run. The comment above each gives, for each pointer in turn, what is known to
// be done through it: w(rites), u(pdates), r(eads), p(olls), or - for nothing. `?` follows if it may be written all the same.
#include <hip/hip_runtime.h>

#define KERNEL extern "C" __global__ void
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

// w r r
KERNEL add(float* out, float* a, float* b, int n) {
    for (int i = ID; i < n; i += gridDim.x * blockDim.x) out[i] = a[i] + b[i];
}

// w -
KERNEL cast_away(const int* out, const int* unused) { const_cast<int*>(out)[ID] = 1; }

// w r r
KERNEL scatter(float* out, int* places, float* values) { out[places[ID]] = values[ID]; }

// u r
KERNEL sum(int* total, int* in) { atomicAdd(total, in[ID]); }

// p w
KERNEL spin(volatile int* flag, int* out) {
    while (!*flag) __builtin_amdgcn_s_sleep(1);
    *out = 1;
}

// -? -? r
KERNEL either(const int* a, const int* b, int* which) { const_cast<int*>(which[ID] ? a : b)[ID] = 1; }

// The lanes part ways for so short a time that no branch shows it.
// -? -?
KERNEL either_by_lane(int* a, int* b) {
    int* chosen = a + ID;
    if (ID % 2) {
        chosen = b + ID;
        asm volatile("" : "+v"(chosen));
    }
    *(__attribute__((address_space(1))) int*)chosen = 1;
}

// -? -?
KERNEL swapping(int* a, int* b, int rounds) {
#pragma nounroll
    for (int round = 0; round < rounds; round++) {
        a[ID + round] = round;
        int* old = a;
        a = b, b = old;
    }
}

// w -?
KERNEL leaves_it_in_memory(const int** table, const int* in) { table[ID] = in; }

// -? r
KERNEL through_shared_memory(const int* out, int* in) {
    __shared__ const int* table[64];
    table[threadIdx.x] = out + threadIdx.x;
    __syncthreads();
    *const_cast<int*>(table[63 - threadIdx.x]) = in[ID];
}

__device__ __attribute__((noinline)) void poke(const int* at) { *const_cast<int*>(at) = 1; }

// -?
KERNEL calls(const int* out) { poke(out + ID); }

struct Table {
    int* pointers[3];
};

// -? -? -?
KERNEL by_index(Table table) { table.pointers[blockIdx.x][threadIdx.x] = 1; }

// r w -
KERNEL by_member(Table table) { table.pointers[1][ID] = table.pointers[0][ID]; }

// w r
KERNEL tiles(float* out, float* in, int width) {
    __shared__ float tile[16][17];
    for (int row = 0; row < width; row += 16) {
        if (row + threadIdx.y < width) tile[threadIdx.y][threadIdx.x] = in[(row + threadIdx.y) * width + ID];
        __syncthreads();
        if (ID < width) out[ID * width + row + threadIdx.y] = tile[threadIdx.x][threadIdx.y];
        __syncthreads();
    }
}

#define TEN(tens) "s" #tens "0", "s" #tens "1", "s" #tens "2", "s" #tens "3", "s" #tens "4", \
                  "s" #tens "5", "s" #tens "6", "s" #tens "7", "s" #tens "8", "s" #tens "9"
#define SCALARS TEN(), TEN(1), TEN(2), TEN(3), TEN(4), TEN(5), TEN(6), TEN(7), TEN(8), TEN(9), "s100", "s101", "vcc"

// With the scalar registers taken, pointers are kept in the lanes of a vector one.
// w r
KERNEL crowded(int* out, int* in) {
    int value = in[ID];
    asm volatile("" ::: SCALARS);
    out[ID] = value;
}
