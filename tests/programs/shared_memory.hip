// Kernels read what the CPU wrote to pinned, managed and registered memory, and the CPU reads what they wrote.
// No copy carries any of it.
// mutate: launch
#include "common.h"

int main() {
    int *pinned = pinned_ints(2 * N), *managed, *registered = (int*)malloc(2 * BYTES), *on_device;
    CHECK(hipMallocManaged(&managed, 2 * BYTES));
    CHECK(hipHostRegister(registered, 2 * BYTES, hipHostRegisterMapped));
    CHECK(hipHostGetDevicePointer((void**)&on_device, registered, 0));
    for (int seed = 1; seed <= 3; seed++) {
        for (int* host : {pinned, managed, registered}) {
            int* device = host == registered ? on_device : host;
            fill(host, seed);
            mix<<<1, N>>>(device + N, device, seed);
            CHECK(hipDeviceSynchronize());
            print("result", host + N);
        }
    }
    CHECK(hipHostUnregister(registered));
    CHECK(hipFree(managed));
    CHECK(hipHostFree(pinned));
}
