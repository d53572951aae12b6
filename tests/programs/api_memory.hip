// Every way to allocate, what can be asked about a pointer, advice, pools, and the handles of virtual memory.
// needs: virtual memory
#include "common.h"

const hipMemLocation FIRST_GPU = {hipMemLocationTypeDevice, 0};

// Puts the memory to use, from the GPU's side.
void use(const char* label, void* memory) {
    int* data = upload(1, (int*)memory);
    mix<<<1, N>>>(data, data, 1);
    show(label, data);
}

void allocators() {
    void* memory;
    size_t pitch;
    unsigned flags;
    CHECK(hipExtMallocWithFlags(&memory, BYTES, hipDeviceMallocFinegrained));
    use("fine-grained", memory);
    CHECK(hipFree(memory));
    CHECK(hipMemAllocPitch(&memory, &pitch, 100, 4, 4));
    use("pitched", memory);
    CHECK(hipFree(memory));
    CHECK(hipHostAlloc(&memory, BYTES, hipHostMallocMapped | hipHostMallocPortable));
    CHECK(hipHostGetFlags(&flags, memory));
    use("hipHostAlloc", memory);
    CHECK(hipHostFree(memory));
    CHECK(hipMallocHost(&memory, BYTES));
    use("hipMallocHost", memory);
    CHECK(hipFreeHost(memory));
    CHECK(hipMemAllocHost(&memory, BYTES));
    use("hipMemAllocHost", memory);
    CHECK(hipFreeHost(memory));
}

void questions(int* data) {
    void *base, *pointer;
    size_t size;
    unsigned type, on = 1;
    int ordinal;
    hipPointerAttribute_t attributes;
    CHECK(hipMemGetAddressRange(&base, &size, data + 9));
    CHECK(hipMemPtrGetInfo(data, &size));
    CHECK(hipPointerGetAttributes(&attributes, data + 9));
    CHECK(hipPointerSetAttribute(&on, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, data));
    CHECK(hipPointerGetAttribute(&pointer, HIP_POINTER_ATTRIBUTE_DEVICE_POINTER, data + 9));
    hipPointer_attribute asked[] = {HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* answers[] = {&type, &ordinal};
    CHECK(hipDrvPointerGetAttributes(2, asked, answers, data));
    printf("type %d %u on %d, %zu bytes, managed %d\n", attributes.type, type, ordinal, size, attributes.isManaged);
    use("at its base", base);
}

void advice() {
    int *managed, read_mostly = 0, accessed_by[300] = {};
    hipStream_t stream = new_stream(0);
    CHECK(hipMallocManaged(&managed, BYTES));
    fill(managed, 2);
    CHECK(hipMemAdvise(managed, BYTES, hipMemAdviseSetReadMostly, 0));
    CHECK(hipMemAdvise_v2(managed, BYTES, hipMemAdviseSetAccessedBy, FIRST_GPU));
    CHECK(hipMemPrefetchAsync(managed, BYTES, 0, stream));
    CHECK(hipMemPrefetchAsync_v2(managed, BYTES, FIRST_GPU, 0, stream));
    CHECK(hipStreamAttachMemAsync(stream, managed, 0, hipMemAttachSingle));
    mix<<<1, N, 0, stream>>>(managed, managed, 2);
    CHECK(hipStreamSynchronize(stream));
    print("managed", managed);
    CHECK(hipMemRangeGetAttribute(&read_mostly, 4, hipMemRangeAttributeReadMostly, managed, BYTES));
    hipMemRangeAttribute asked[] = {hipMemRangeAttributeReadMostly, hipMemRangeAttributeAccessedBy};
    // HIP 7.2 takes the first size for the number of pointers that must not be null.
    void* answers[] = {&read_mostly, accessed_by, accessed_by, accessed_by};
    size_t sizes[] = {sizeof read_mostly, sizeof accessed_by};
    CHECK(hipMemRangeGetAttributes(answers, sizes, asked, 2, managed, BYTES));
    questions(managed);
}

void pools() {
    hipStream_t stream = new_stream(0);
    hipMemPool_t pool, usual, current;
    hipMemPoolProps properties = {hipMemAllocationTypePinned, hipMemHandleTypePosixFileDescriptor, FIRST_GPU};
    hipMemAccessDesc access = {FIRST_GPU, hipMemAccessFlagsProtReadWrite};
    hipMemAccessFlags granted;
    hipMemPoolPtrExportData exported;
    uint64_t threshold = 1 << 20;
    int descriptor;
    void* memory;
    CHECK(hipMemPoolCreate(&pool, &properties));
    CHECK(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &threshold));
    CHECK(hipMemPoolGetAttribute(pool, hipMemPoolAttrReleaseThreshold, &threshold));
    CHECK(hipMemPoolSetAccess(pool, &access, 1));
    CHECK(hipMemPoolGetAccess(&granted, pool, &access.location));
    CHECK(hipMallocFromPoolAsync(&memory, BYTES, pool, stream));
    use("from a pool", memory);
    CHECK(hipMemPoolExportToShareableHandle(&descriptor, pool, hipMemHandleTypePosixFileDescriptor, 0));
    CHECK(hipMemPoolExportPointer(&exported, memory));
    CHECK(hipFreeAsync(memory, stream));
    CHECK(hipDeviceGetDefaultMemPool(&usual, 0));
    CHECK(hipDeviceSetMemPool(0, pool));
    CHECK(hipDeviceGetMemPool(&current, 0));
    EXPECT(current == pool);
    CHECK(hipMallocAsync(&memory, BYTES, stream));
    use("from the device's pool", memory);
    CHECK(hipFreeAsync(memory, stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipMemPoolTrimTo(pool, 0));
    CHECK(hipDeviceSetMemPool(0, usual));
    CHECK(hipMemPoolDestroy(pool));
}

void virtual_memory() {
    constexpr size_t SIZE = 2 << 20;
    hipMemAllocationProp properties = {};
    properties.type = hipMemAllocationTypePinned, properties.location = FIRST_GPU;
    properties.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
    hipMemAccessDesc access = {FIRST_GPU, hipMemAccessFlagsProtReadWrite};
    hipMemGenericAllocationHandle_t handle, retained;
    unsigned long long granted;
    size_t granularity;
    int descriptor;
    void *first, *second;
    CHECK(hipMemGetAllocationGranularity(&granularity, &properties, hipMemAllocationGranularityMinimum));
    CHECK(hipMemCreate(&handle, SIZE, &properties, 0));
    CHECK(hipMemGetAllocationPropertiesFromHandle(&properties, handle));
    CHECK(hipMemExportToShareableHandle(&descriptor, handle, hipMemHandleTypePosixFileDescriptor, 0));
    auto map = [&](void** place, hipMemGenericAllocationHandle_t memory) {
        CHECK(hipMemAddressReserve(place, SIZE, 0, nullptr, 0));
        CHECK(hipMemMap(*place, SIZE, 0, memory, 0));
        CHECK(hipMemSetAccess(*place, SIZE, &access, 1));
    };
    map(&first, handle);
    CHECK(hipMemGetAccess(&granted, &FIRST_GPU, first));
    use("mapped", first);
    CHECK(hipMemRetainAllocationHandle(&retained, first));
    map(&second, retained);
    show("through the retained handle", (int*)second);
    // It needs a driver that exports buffers.
    puts(hipGetErrorName(hipMemGetHandleForAddressRange(&descriptor, device_ints(1024), 4096, hipMemRangeHandleTypeDmaBufFd, 0)));
    hipArrayMapInfo sparse = {};
    GIVES(hipMemMapArrayAsync(&sparse, 1, nullptr), hipErrorNotSupported);
}

int main() {
    allocators();
    questions(device_ints());
    questions(pinned_ints());
    advice();
    pools();
    virtual_memory();
}
