// One handle is mapped twice, and one unmap spans several maps.
// needs: virtual memory
#include "common.h"

int main() {
    hipMemAllocationProp properties = {};
    properties.type = hipMemAllocationTypePinned;
    properties.location = {hipMemLocationTypeDevice, 0};
    hipMemAccessDesc access = {properties.location, hipMemAccessFlagsProtReadWrite};
    constexpr size_t SIZE = 2 << 20;
    hipMemGenericAllocationHandle_t handles[2];
    for (auto& handle : handles) CHECK(hipMemCreate(&handle, SIZE, &properties, 0));
    char* base;
    CHECK(hipMemAddressReserve((void**)&base, 3 * SIZE, 0, nullptr, 0));
    auto part = [&](int index) { return (int*)(base + index * SIZE); };
    auto map = [&](int index, int handle) {
        CHECK(hipMemMap(part(index), SIZE, 0, handles[handle], 0));
        CHECK(hipMemSetAccess(part(index), SIZE, &access, 1));
    };
    map(0, 0), map(1, 1);
    mix<<<1, N>>>(part(1), upload(1, part(0)), 1);
    CHECK(hipDeviceSynchronize());
    map(2, 1);
    show("through the second mapping", part(2));
    CHECK(hipMemUnmap(base, 3 * SIZE));
    for (auto handle : handles) CHECK(hipMemRelease(handle));
    CHECK(hipMemAddressFree(base, 3 * SIZE));
}
