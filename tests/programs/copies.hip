// One-dimensional copies in every direction, small and large, and fills of every width.
// dump: hipMemcpyDtoD(dst=dev2, src=dev1, sizeBytes=256)
// dump: hipMemsetD16(dest=dev2+8, value=4660, count=3)
// dump: hipHostMalloc(ptr=&pinned1, size=256, flags=hipHostMallocDefault)
#include "common.h"

int main() {
    hipStream_t stream = new_stream();
    int *a = upload(1), *b = device_ints(), *pinned = pinned_ints(), host[N], other[N];
    CHECK(hipMemcpyDtoD(b, a, BYTES));
    CHECK(hipMemset(b, 0x11, 5));
    CHECK(hipMemsetD16(b + 2, 0x1234, 3));
    CHECK(hipMemsetD32(b + 4, -9, 2));
    CHECK(hipMemcpy(pinned, b, BYTES, hipMemcpyDefault));
    print("pinned", pinned);

    pinned[9] = 42;
    CHECK(hipMemcpyHtoDAsync(a, pinned, BYTES, stream));
    CHECK(hipMemsetD8Async(a + 20, 7, 9, stream));
    // Pageable memory has the bytes when the call returns.
    CHECK(hipMemcpyAsync(host, a, BYTES, hipMemcpyDeviceToHost, stream));
    CHECK(hipMemcpy(other, host, BYTES, hipMemcpyHostToHost));
    print("other", other);

    constexpr int LARGE = 5 << 20;
    int *large = (int*)malloc(LARGE * sizeof(int)), *device = device_ints(LARGE);
    fill(large, 2, LARGE);
    CHECK(hipMemcpyHtoD(device, large, LARGE * sizeof(int)));
    memset(large, 0, LARGE * sizeof(int));
    CHECK(hipMemcpyDtoH(large, device, LARGE * sizeof(int)));
    print("large", large, LARGE);
}
