// host_memory signal|mapped
// The CPU stores to host memory that comes from a call for device memory.
#include "../common.h"

// A stream waits for a signal, and a kernel reads it.
void signal() {
    int *data = upload(1), *word;
    hipStream_t stream = new_stream();
    CHECK(hipExtMallocWithFlags((void**)&word, 8, hipMallocSignalMemory));
    *(uint64_t*)word = 0;
    CHECK(hipStreamWaitValue64(stream, word, 5, hipStreamWaitValueEq));
    CHECK(hipMemsetAsync(data + 8, 1, 8, stream));
    __atomic_store_n(word, 5, __ATOMIC_RELEASE);
    CHECK(hipStreamSynchronize(stream));
    word[1] = 7;
    mix<<<1, 2>>>(data, word, 1);
    show("data", data);
    CHECK(hipFree(word));
}

// Two mappings lie side by side, and the kernel's pointer runs from one into the other.
void mapped() {
    hipMemAllocationProp properties = {hipMemAllocationTypePinned};
    properties.location.type = hipMemLocationTypeHost;
    size_t size = 2 << 20;
    char* base;
    CHECK(hipMemAddressReserve((void**)&base, 2 * size, 0, nullptr, 0));
    int *data = device_ints(), *across = (int*)(base + size) - N / 2, *staging = (int*)base;
    for (int round = 1; round <= 2; round++) {
        for (char* at : {base, base + size}) {
            hipMemGenericAllocationHandle_t memory;
            CHECK(hipMemCreate(&memory, size, &properties, 0));
            CHECK(hipMemMap(at, size, 0, memory, 0));
            hipMemAccessDesc access[] = {{{hipMemLocationTypeDevice, 0}, hipMemAccessFlagsProtReadWrite},
                                         {{hipMemLocationTypeHost, 0}, hipMemAccessFlagsProtReadWrite}};
            CHECK(hipMemSetAccess(at, size, access, 2));
            CHECK(hipMemRelease(memory));
        }
        fill(staging, round);
        CHECK(hipMemcpy(data, staging, BYTES, hipMemcpyDefault));
        show("copied", data);
        for (int seed : {10, 20}) {
            fill(across, seed + round);
            mix<<<1, N>>>(across, across, 1);
            CHECK(hipDeviceSynchronize());
            print("mixed", across);
        }
        for (char* at : {base, base + size}) CHECK(hipMemUnmap(at, size));
    }
}

int main(int, char** argv) { strcmp(argv[1], "signal") == 0 ? signal() : mapped(); }
