// Correct programs that need memory of a certain kind, or with certain access. The argument names one.
#include <sys/socket.h>
#include <sys/wait.h>

#include <functional>
#include <map>
#include <string>

#include "../common.h"

constexpr size_t BIG = 4 << 20, PAGE = 4096, GRAIN = 2 << 20;

void use(int* memory, int salt = 1) {
    mix<<<1, N>>>(memory, upload(salt), salt);
    CHECK(hipDeviceSynchronize());
    show("result", memory);
}

void kinds() {
    int *fine, *uncached, *managed, *pinned;
    CHECK(hipExtMallocWithFlags((void**)&fine, BIG + 1, hipDeviceMallocFinegrained));
    CHECK(hipExtMallocWithFlags((void**)&uncached, BIG + 2, hipDeviceMallocUncached));
    CHECK(hipMallocManaged(&managed, BIG + 3));
    CHECK(hipMemAdvise(managed, BIG + 3, hipMemAdviseSetCoarseGrain, 0));
    CHECK(hipHostMalloc(&pinned, BIG + 4, hipHostMallocNonCoherent));
    for (int* memory : {fine, uncached, managed, pinned, pinned_ints()}) use(memory);
}

void offsets() {
    char *managed, *device = (char*)device_ints(PAGE);
    CHECK(hipMallocManaged(&managed, 4 * PAGE));
    CHECK(hipMemAdvise(managed + PAGE, PAGE, hipMemAdviseSetReadMostly, 0));
    CHECK(hipMemPrefetchAsync(managed + PAGE, 3 * PAGE, 0, 0));
    for (char* memory : {managed, device})
        for (size_t count : {8ul, PAGE - 1, PAGE, PAGE + 1})
            printf("%d ", hipMemAdvise(memory + 3 * PAGE, count, hipMemAdviseSetReadMostly, 0));
    printf("%d\n", hipMemAdvise(device + 4 * PAGE - 4, 8, hipMemAdviseSetReadMostly, 0));
    (void)hipGetLastError();
    use((int*)(managed + PAGE));
}

// What libraries ask to learn what a pointer is.
void probes() {
    int* device = device_ints();
    unsigned long long flags;
    hipMemLocation location{hipMemLocationTypeDevice, 0};
    EXPECT(hipMemGetAccess(&flags, &location, device) != hipSuccess);

    hipArray_t array;
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    unsigned type;
    CHECK(hipMallocArray(&array, &format, N));
    CHECK(hipPointerGetAttribute(&type, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, array));

    alignas(256) static char pageable[PAGE];
    hipResourceDesc resource{};
    resource.resType = hipResourceTypePitch2D;
    resource.res.pitch2D = {pageable + 2, format, 4, 4, 256};
    hipTextureDesc sampler{};
    hipTextureObject_t texture;
    EXPECT(hipCreateTextureObject(&texture, &resource, &sampler, nullptr) != hipSuccess);
    (void)hipGetLastError();
    use(device);
}

void use_from(int device, int* memory) {
    CHECK(hipSetDevice(device));
    int* input = upload(2);
    mix<<<1, N>>>(memory, input, 2);
    if (hipDeviceSynchronize() != hipSuccess) exit(1);
    CHECK(hipSetDevice(0));
    show("result", memory);
}

// Once one peer has access, HIP opens new memory to all of them.
void peers(bool enables) {
    CHECK(hipSetDevice(1));
    if (enables) CHECK(hipDeviceEnablePeerAccess(0, 0));
    CHECK(hipSetDevice(0));
    use_from(2, device_ints());
}

void pool_access(bool comes_first) {
    hipMemPool_t pool;
    hipMemAccessDesc access{{hipMemLocationTypeDevice, 1}, hipMemAccessFlagsProtReadWrite};
    int* memory;
    CHECK(hipDeviceGetDefaultMemPool(&pool, 0));
    if (comes_first) CHECK(hipMemPoolSetAccess(pool, &access, 1));
    CHECK(hipMallocAsync(&memory, BYTES, 0));
    CHECK(hipDeviceSynchronize());
    if (!comes_first) CHECK(hipMemPoolSetAccess(pool, &access, 1));
    use_from(1, memory);
}

void peer_copy() {
    int* here = upload(1);
    CHECK(hipSetDevice(1));
    int* there = device_ints();
    CHECK(hipMemcpyPeer(there, 1, here, 0, BYTES));
    mix<<<1, N>>>(there, there, 1);
    show("result", there);
}

// No search finds this pointer, so the memory must be at its address.
__global__ void mix_disguised(int* out, size_t inverted) { out[threadIdx.x] = ((int*)~inverted)[threadIdx.x] * 3; }

void disguised() {
    int* out = device_ints();
    mix_disguised<<<1, N>>>(out, ~(size_t)upload(1));
    show("result", out);
}

hipMemGenericAllocationHandle_t create() {
    hipMemAllocationProp properties{};
    properties.type = hipMemAllocationTypePinned;
    properties.location = {hipMemLocationTypeDevice, 0};
    properties.requestedHandleTypes = hipMemHandleTypePosixFileDescriptor;
    hipMemGenericAllocationHandle_t handle;
    CHECK(hipMemCreate(&handle, GRAIN, &properties, 0));
    return handle;
}

int* allow(int* memory, hipMemAccessFlags flags = hipMemAccessFlagsProtReadWrite) {
    hipMemAccessDesc access{{hipMemLocationTypeDevice, 0}, flags};
    CHECK(hipMemSetAccess(memory, GRAIN, &access, 1));
    return memory;
}

int* map(hipMemGenericAllocationHandle_t handle) {
    void* start;
    CHECK(hipMemAddressReserve(&start, GRAIN, 0, nullptr, 0));
    CHECK(hipMemMap(start, GRAIN, 0, handle, 0));
    return (int*)start;
}

void read_only() {
    int* memory = allow(map(create()), hipMemAccessFlagsProtRead);
    unsigned long long flags;
    hipMemLocation location{hipMemLocationTypeDevice, 0};
    CHECK(hipMemGetAccess(&flags, &location, memory));
    use(allow(memory));
    int* out = device_ints();
    mix<<<1, N>>>(out, allow(memory, hipMemAccessFlagsProtRead), 2);
    show("read", out);
}

int export_memory(hipMemGenericAllocationHandle_t handle) {
    int descriptor;
    CHECK(hipMemExportToShareableHandle(&descriptor, handle, hipMemHandleTypePosixFileDescriptor, 0));
    return descriptor;
}

int* import_memory(int descriptor) {
    hipMemGenericAllocationHandle_t handle;
    CHECK(hipMemImportFromShareableHandle(&handle, (void*)(intptr_t)descriptor, hipMemHandleTypePosixFileDescriptor));
    return allow(map(handle));
}

// The importer writes first, by another number, and there is another export to mistake it for.
void descriptor() {
    hipMemGenericAllocationHandle_t wanted = create();
    int first = export_memory(wanted);
    export_memory(create());
    use(import_memory(dup(first)));
    show("through the exporter's mapping", allow(map(wanted)));
}

// Runs `child` in a process of its own, which starts before HIP does. Each gets its end of a socket.
void two_processes(void (*parent)(int), void (*child)(int)) {
    int ends[2], status;
    EXPECT(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    if (fork() == 0) {
        child(ends[1]);
        exit(0);
    }
    parent(ends[0]);
    EXPECT(wait(&status) > 0 && status == 0);
}

// Sends a descriptor, or with -1 receives one.
int pass(int socket, int descriptor) {
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {}, byte = 0;
    iovec data{&byte, 1};
    msghdr message{nullptr, 0, &data, 1, control, sizeof control, 0};
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    EXPECT((descriptor < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) == 1);
    memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return descriptor;
}

void descriptor_to_child() {
    two_processes(
        [](int socket) {
            hipMemGenericAllocationHandle_t handle = create();
            int* memory = allow(map(handle));
            mix<<<1, N>>>(memory, upload(1), 1);
            CHECK(hipDeviceSynchronize());
            pass(socket, export_memory(handle));
        },
        [](int socket) { show("imported", import_memory(pass(socket, -1))); });
}

void pool_to_child() {
    two_processes(
        [](int socket) {
            hipMemPoolProps properties{};
            properties.allocType = hipMemAllocationTypePinned;
            properties.handleTypes = hipMemHandleTypePosixFileDescriptor;
            properties.location = {hipMemLocationTypeDevice, 0};
            hipMemPool_t pool;
            hipMemPoolPtrExportData token;
            int *memory, descriptor;
            CHECK(hipMemPoolCreate(&pool, &properties));
            CHECK(hipMemPoolExportToShareableHandle(&descriptor, pool, hipMemHandleTypePosixFileDescriptor, 0));
            CHECK(hipMallocFromPoolAsync(&memory, BYTES, pool, 0));
            mix<<<1, N>>>(memory, upload(1), 1);
            CHECK(hipDeviceSynchronize());
            CHECK(hipMemPoolExportPointer(&token, memory));
            pass(socket, descriptor);
            EXPECT(write(socket, &token, sizeof token) == sizeof token);
        },
        [](int socket) {
            hipMemPool_t pool;
            hipMemPoolPtrExportData token;
            void *descriptor = (void*)(intptr_t)pass(socket, -1), *memory;
            EXPECT(read(socket, &token, sizeof token) == sizeof token);
            CHECK(hipSetDevice(0));
            CHECK(hipMemPoolImportFromShareableHandle(&pool, descriptor, hipMemHandleTypePosixFileDescriptor, 0));
            CHECK(hipMemPoolImportPointer(&memory, pool, &token));
            show("imported", (int*)memory);
        });
}

// The owner makes no call after the export. The memory is the first in its block, or not.
template <bool is_first>
void opened_twice() {
    two_processes(
        [](int socket) {
            int *memory = device_ints(), *input = device_ints();
            if (!is_first) std::swap(memory, input);
            upload(1, input);
            hipIpcMemHandle_t handle;
            mix<<<1, N>>>(memory, input, 1);
            CHECK(hipDeviceSynchronize());
            CHECK(hipIpcGetMemHandle(&handle, memory));
            EXPECT(write(socket, &handle, sizeof handle) == sizeof handle);
        },
        [](int socket) {
            hipIpcMemHandle_t handle;
            void *first, *second;
            EXPECT(read(socket, &handle, sizeof handle) == sizeof handle);
            CHECK(hipIpcOpenMemHandle(&first, handle, hipIpcMemLazyEnablePeerAccess));
            CHECK(hipIpcOpenMemHandle(&second, handle, hipIpcMemLazyEnablePeerAccess));
            CHECK(hipIpcCloseMemHandle(first));
            show("opened", (int*)second);
            CHECK(hipIpcCloseMemHandle(second));
        });
}

// Host memory comes and goes at the same addresses.
void churn() {
    for (int round = 0; round < 20; round++) {
        int *pinned = pinned_ints(N << round % 12), *managed;
        CHECK(hipMallocManaged(&managed, BYTES << (round * 5) % 14));
        use(round % 2 ? pinned : managed, round);
        CHECK(hipHostFree(pinned));
        if (round % 3) CHECK(hipFree(managed));
    }
}

int main(int, char** argv) {
    std::map<std::string, std::function<void()>>{
        {"kinds", kinds},
        {"offsets", offsets},
        {"probes", probes},
        {"peers", [] { peers(true); }},
        {"no peers", [] { peers(false); }},
        {"pool access first", [] { pool_access(true); }},
        {"pool access later", [] { pool_access(false); }},
        {"peer copy", peer_copy},
        {"disguised", disguised},
        {"read only", read_only},
        {"descriptor", descriptor},
        {"descriptor to child", descriptor_to_child},
        {"pool to child", pool_to_child},
        {"opened twice", opened_twice<true>},
        {"second opened twice", opened_twice<false>},
        {"churn", churn},
    }.at(argv[1])();
}
