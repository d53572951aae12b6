// What describes the machine may differ on another. The program takes a large buffer if there is room for it.
#include "common.h"

int main() {
    char bus[32];
    hipDeviceProp_t properties;
    void* cache;
    CHECK(hipDeviceGetPCIBusId(bus, sizeof bus, 0));
    CHECK(hipGetDeviceProperties(&properties, 0));
    printf("%s at %s: %s\n", properties.gcnArchName, bus, hipGetErrorName(hipMalloc(&cache, 65 << 20)));
    show("data", upload(1));
}
