// A whole run whose kernels can reach host memory, with a wait after every ten launches: host_memory KIND LAUNCHES.
#include <hip/hip_runtime.h>

#include <cstring>
#include <string>
#include <vector>

void check(hipError_t status) {
    if (status != hipSuccess) exit(1);
}

__global__ void add(int* sums, const int* in) { sums[threadIdx.x] += in[threadIdx.x]; }
__global__ void add_from_table(int* sums, int* const* table, int index) { sums[threadIdx.x] += table[index][threadIdx.x]; }

int main(int, char** argv) {
    std::string kind = argv[1];
    size_t size = kind == "pinned" || kind == "managed" ? 256 << 20 : 256;
    std::vector<int*> buffers(size == 256 ? 3000 : 1);
    for (int*& buffer : buffers) {
        check(kind == "managed" ? hipMallocManaged(&buffer, size) : hipHostMalloc(&buffer, size));
        memset(buffer, 1, size);
    }
    int *sums, **table, result;
    check(hipMalloc(&sums, 256));
    check(hipMemset(sums, 0, 256));
    check(hipMalloc(&table, 8 * buffers.size()));
    if (kind == "table") check(hipMemcpy(table, buffers.data(), 8 * buffers.size(), hipMemcpyHostToDevice));
    for (int launch = 0; launch < atoi(argv[2]); launch++) {
        int index = launch % buffers.size();
        kind == "table" ? add_from_table<<<1, 64>>>(sums, table, index) : add<<<1, 64>>>(sums, buffers[index]);
        if (launch % 10 == 9) check(hipDeviceSynchronize());
    }
    check(hipMemcpy(&result, sums, sizeof result, hipMemcpyDeviceToHost));
}
