// Every kind of memory, and how the machine lays it out.
#include "check.h"

#include <dlfcn.h>
#include <hsa/hsa_ext_amd.h>
#include <sys/mman.h>
#include <sys/wait.h>

constexpr size_t PAGE = 4096, BLOCK = 2 << 20;

CASE(copies_of_every_size) {
    for (size_t count : {1, 33, 4096, 100'001, 5'000'000}) {
        int *first = upload(counting(count)), *second = on_device<int>(count);
        OK(hipMemcpy(second, first, count * sizeof(int), hipMemcpyDeviceToDevice));
        EXPECT(download(second, count) == counting(count));
        OK(hipFree(first));
        OK(hipFree(second));
    }
}

CASE(fills_stop_at_their_ends) {
    std::vector<char> expected(10'000, 1);
    char *bytes = upload(expected);
    OK(hipMemset(bytes + 3, 7, 9001));
    memset(&expected[3], 7, 9001);
    EXPECT(download(bytes, expected.size()) == expected);
}

CASE(pitched_copies) {
    for (size_t width : {5, 300}) {
        size_t pitch, bytes = width * sizeof(int), height = 70;
        void *rows;
        std::vector<int> back(width * height);
        OK(hipMallocPitch(&rows, &pitch, bytes, height));
        OK(hipMemcpy2D(rows, pitch, counting(back.size()).data(), bytes, bytes, height, hipMemcpyHostToDevice));
        EXPECT(download((int *)((char *)rows + 9 * pitch), width) == counting(width, 9 * width));
        OK(hipMemcpy2D(back.data(), bytes, rows, pitch, bytes, height, hipMemcpyDeviceToHost));
        EXPECT(back == counting(back.size()));
    }
}

CASE(host_memory_reaches_kernels) {
    int *locked = pinned<int>(64), *managed;
    OK(hipMallocManaged(&managed, 64 * sizeof(int)));
    for (int *values : {locked, managed}) {
        values[63] = 40;
        add<<<1, 64>>>(values, 2);
        finish();
        EXPECT(values[63] == 42);
    }
}

CASE(registered) {
    std::vector<int> values = counting(3000);
    int *on_gpu;
    OK(hipHostRegister(values.data(), values.size() * sizeof(int), hipHostRegisterMapped));
    OK(hipHostGetDevicePointer((void **)&on_gpu, values.data(), 0));
    add<<<30, 100>>>(on_gpu, 5);
    finish();
    OK(hipHostUnregister(values.data()));
    EXPECT(values == counting(3000, 5));
    puts(on_gpu == values.data() ? "same address" : "another address");
}

// With timing on, HIP pins the host side of a copy before it has unlocked that of the last one.
CASE(pinned_twice_at_one_address) {
    auto lock = (decltype(&hsa_amd_memory_lock_to_pool))dlsym(RTLD_DEFAULT, "hsa_amd_memory_lock_to_pool");
    auto unlock = (decltype(&hsa_amd_memory_unlock))dlsym(RTLD_DEFAULT, "hsa_amd_memory_unlock");
    finish();
    int *values = (int *)mmap(nullptr, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *on_gpu;
    for (size_t size : {PAGE, 2 * PAGE})
        EXPECT(lock(values, size, nullptr, 0, {}, 0, (void **)&on_gpu) == HSA_STATUS_SUCCESS);
    EXPECT(unlock(values) == HSA_STATUS_SUCCESS);
    add<<<1, 1>>>(on_gpu + PAGE / sizeof(int), 5);
    finish();
    EXPECT(values[PAGE / sizeof(int)] == 5);
}

CASE(stream_ordered) {
    hipStream_t stream = new_stream();
    int *values;
    OK(hipMallocAsync((void **)&values, 256, stream));
    OK(hipMemsetAsync(values, 0, 256, stream));
    add<<<1, 64, 0, stream>>>(values, 3);
    OK(hipStreamSynchronize(stream));
    EXPECT(download(values, 64) == std::vector<int>(64, 3));
    OK(hipFreeAsync(values, stream));
    finish();
}

__device__ int table[4] = {10, 20, 30, 40};
__device__ int *last_entry = &table[3];
__device__ int zeroed[1000];
__global__ void sum_globals(int *sum) { *sum = table[0] + *last_entry + zeroed[999]; }

CASE(globals) {
    int first = 2, *sum = pinned<int>(1);
    OK(hipMemcpyToSymbol(HIP_SYMBOL(table), &first, sizeof first));
    sum_globals<<<1, 1>>>(sum);
    finish();
    EXPECT(*sum == 42);
}

static hipMemAllocationProp on_first_device() {
    hipMemAllocationProp properties{};
    properties.type = hipMemAllocationTypePinned;
    properties.location = {hipMemLocationTypeDevice, 0};
    return properties;
}

static int *map(hipMemGenericAllocationHandle_t memory, void *hint, hipMemAccessFlags flags) {
    void *address;
    hipMemAccessDesc access{{hipMemLocationTypeDevice, 0}, flags};
    OK(hipMemAddressReserve(&address, BLOCK, 0, hint, 0));
    OK(hipMemMap(address, BLOCK, 0, memory, 0));
    OK(hipMemSetAccess(address, BLOCK, &access, 1));
    return (int *)address;
}

static hipMemGenericAllocationHandle_t new_memory() {
    hipMemGenericAllocationHandle_t memory;
    hipMemAllocationProp properties = on_first_device();
    OK(hipMemCreate(&memory, BLOCK, &properties, 0));
    return memory;
}

CASE(virtual_memory) {
    int supported;
    OK(hipDeviceGetAttribute(&supported, hipDeviceAttributeVirtualMemoryManagementSupported, 0));
    if (!supported) return (void)puts("unsupported");
    void *wanted = mmap((void *)0x7000'0000'0000, BLOCK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto memory = new_memory();
    int *elsewhere = map(memory, wanted, hipMemAccessFlagsProtReadWrite);
    EXPECT(elsewhere != wanted);
    munmap(wanted, BLOCK);
    int *there = map(memory, wanted, hipMemAccessFlagsProtReadWrite);
    OK(hipMemset(there, 0, 256));
    add<<<1, 64>>>(there, 9);
    EXPECT(download(elsewhere, 64) == std::vector<int>(64, 9));
    OK(hipMemUnmap(there, BLOCK));
    OK(hipMemAddressFree(there, BLOCK));
    puts(there == wanted ? "at the hint" : "elsewhere");
}

CASE(read_only_mapping_faults) {
    add<<<1, 1>>>(map(new_memory(), nullptr, hipMemAccessFlagsProtRead), 1);
    GIVES(hipErrorIllegalAddress, hipDeviceSynchronize());
}

CASE(layout) {
    char *first = on_device<char>(1), *second = on_device<char>(PAGE + 1), *third = on_device<char>(1);
    EXPECT(second == first + PAGE && third == second + 2 * PAGE);
    EXPECT((uintptr_t)on_device<char>(BLOCK + 1) % BLOCK == 0);
    OK(hipFree(second));
    EXPECT(on_device<char>(PAGE) == second);
}

CASE(new_memory) {
    uint64_t *words = on_device<uint64_t>(512), *keeps_the_block = on_device<uint64_t>(1);
    printf("%p %lx\n", words, download(words, 512)[511]);
    OK(hipMemset(words, 0, PAGE));
    OK(hipFree(words));
    EXPECT(on_device<uint64_t>(512) == words && download(words, 1)[0] != 0);
    OK(hipFree(keeps_the_block));
}

CASE(capacity) {
    size_t before, after, total;
    void *memory;
    OK(hipMemGetInfo(&before, &total));
    OK(hipMalloc(&memory, total / 2 + 1));
    OK(hipMemGetInfo(&after, &total));
    EXPECT(before - after > total / 2);
    void *more;
    GIVES(hipErrorOutOfMemory, hipMalloc(&more, total / 2));
    OK(hipFree(memory));
    OK(hipMalloc(&more, total / 2));
    printf("%zu MiB\n", total >> 20);
}

CASE(cpu_reads_device_memory) { printf("%d\n", *upload(counting(1))); }

CASE(cpu_writes_mapped_memory) { *(volatile int *)map(new_memory(), nullptr, hipMemAccessFlagsProtReadWrite) = 1; }

CASE(cpu_reads_a_device_global) {
    int *address;
    OK(hipGetSymbolAddress((void **)&address, HIP_SYMBOL(table)));
    printf("%d\n", *address);
}

CASE(large_bar) {
    int is_large;
    OK(hipDeviceGetAttribute(&is_large, hipDeviceAttributeIsLargeBar, 0));
    if (!is_large) return (void)puts("small");
    for (size_t count : {64, 5'000'000}) {
        int *values = on_device<int>(count), *last = values + count - 64;
        EXPECT(values[0] != 0 || values[1] != 0);
        for (int i = 0; i < 64; i++) last[i] = i;
        add<<<1, 64>>>(last, 2);
        finish();
        EXPECT(std::vector<int>(last, last + 64) == counting(64, 2));
    }
    int *global;
    OK(hipGetSymbolAddress((void **)&global, HIP_SYMBOL(table)));
    EXPECT(global[3] == 40);
    puts("large");
}

// What a tool asks of HSA directly.
CASE(filled_and_described) {
    auto fill = (decltype(&hsa_amd_memory_fill))dlsym(RTLD_DEFAULT, "hsa_amd_memory_fill");
    auto describe = (decltype(&hsa_amd_pointer_info))dlsym(RTLD_DEFAULT, "hsa_amd_pointer_info");
    std::vector<int> expected = counting(3000);
    int *values = upload(expected);
    EXPECT(fill(values + 1, 7, 2998) == HSA_STATUS_SUCCESS);
    std::fill(&expected[1], &expected[2999], 7);
    EXPECT(download(values, 3000) == expected);

    char *global;
    hsa_amd_pointer_info_t info{sizeof info};
    OK(hipGetSymbolAddress((void **)&global, HIP_SYMBOL(zeroed)));
    EXPECT(describe(global, &info, nullptr, nullptr, nullptr) == HSA_STATUS_SUCCESS);
    char *start = (char *)info.agentBaseAddress;
    EXPECT(info.type == HSA_EXT_POINTER_TYPE_HSA && start < global && global + sizeof zeroed <= start + info.sizeInBytes);
}

CASE(peers) {
    int *first = upload(counting(10'000)), can_access;
    OK(hipSetDevice(1));
    int *second = on_device<int>(10'000);
    OK(hipMemcpyPeer(second, 1, first, 0, 10'000 * sizeof(int)));
    EXPECT(download(second, 10'000) == counting(10'000));
    OK(hipDeviceCanAccessPeer(&can_access, 1, 0));
    EXPECT(can_access);
    OK(hipDeviceEnablePeerAccess(0, 0));
    add<<<100, 100>>>(first, 1);
    finish();
    EXPECT(download(first, 10'000) == counting(10'000, 1));
}

CASE(peer_without_access_faults) {
    int *first = on_device<int>(1);
    OK(hipSetDevice(1));
    add<<<1, 1>>>(first, 1);
    GIVES(hipErrorIllegalAddress, hipDeviceSynchronize());
}

// Both sides fork before HIP starts, since it does not survive a fork.
CASE(shared_between_processes) {
    int channel[2], status;
    hipIpcMemHandle_t handle;
    EXPECT(pipe(channel) == 0);
    if (fork() == 0) {
        int *values;
        close(channel[1]);
        EXPECT(read(channel[0], &handle, sizeof handle) == sizeof handle);
        OK(hipIpcOpenMemHandle((void **)&values, handle, hipIpcMemLazyEnablePeerAccess));
        add<<<1, 64>>>(values, 7);
        finish();
        OK(hipIpcCloseMemHandle(values));
        return;
    }
    on_device<int>(1); // so that what is shared does not start its block
    int *values = upload(counting(64));
    OK(hipIpcGetMemHandle(&handle, values));
    EXPECT(write(channel[1], &handle, sizeof handle) == sizeof handle);
    EXPECT(wait(&status) > 0 && status == 0);
    EXPECT(download(values, 64) == counting(64, 7));
}

CASE(shared_by_descriptor) {
    hipMemGenericAllocationHandle_t memory, imported;
    hipMemAllocationProp properties = on_first_device();
    properties.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
    OK(hipMemCreate(&memory, BLOCK, &properties, 0));
    int *values = map(memory, nullptr, hipMemAccessFlagsProtReadWrite), descriptor;
    OK(hipMemcpy(values, counting(64).data(), 256, hipMemcpyHostToDevice));
    OK(hipMemExportToShareableHandle(&descriptor, memory, hipMemHandleTypePosixFileDescriptor, 0));
    void *shared = HIP_VERSION_MAJOR < 7 ? &descriptor : (void *)(intptr_t)descriptor;
    OK(hipMemImportFromShareableHandle(&imported, shared, hipMemHandleTypePosixFileDescriptor));
    add<<<1, 64>>>(map(imported, nullptr, hipMemAccessFlagsProtReadWrite), 1);
    EXPECT(download(values, 64) == counting(64, 1));
}
