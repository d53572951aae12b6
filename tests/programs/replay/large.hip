// large MIB near|far|unwritten
// Kernels use a few bytes of one large allocation: at its start, or where no call points.
#include <string>

#include "../common.h"

__global__ void put(int* memory, size_t at) { memory[at + threadIdx.x] = threadIdx.x; }
__global__ void largest(int* out, const int* memory, size_t at) { out[threadIdx.x] = max(abs(memory[at + threadIdx.x]), 1); }

int main(int, char** argv) {
    size_t count = (atol(argv[1]) << 20) / sizeof(int), at = std::string(argv[2]) == "near" ? 0 : count / 2;
    int *memory = device_ints(count), *out = device_ints();
    if (std::string(argv[2]) != "unwritten") put<<<1, N>>>(memory, at);
    largest<<<1, N>>>(out, memory, at);
    show("result", out);
    show("copied", upload(1, memory + count / 4));
}
