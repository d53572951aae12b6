// Correct programs that are hard to export. The arguments name the cases to run.
#include <atomic>
#include <map>
#include <string>
#include <thread>

#include "../common.h"

// ---- Addresses that the program passes on

struct Sampled {
    int scale;
    hipTextureObject_t texture;
};

__global__ void fetch(int* out, hipTextureObject_t direct, Sampled in_struct, const Sampled* uploaded) {
    int i = threadIdx.x;
    out[i] = tex1Dfetch<int>(direct, i) + in_struct.scale * tex1Dfetch<int>(in_struct.texture, i) +
             uploaded->scale * tex1Dfetch<int>(uploaded->texture, i);
}

__global__ void stamp(hipSurfaceObject_t surface) { surf2Dwrite(int(threadIdx.x), surface, threadIdx.x % 8 * 4, threadIdx.x / 8); }

void textures() {
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    hipResourceDesc linear = {hipResourceTypeLinear}, array = {hipResourceTypeArray};
    hipTextureDesc sampling = {};
    hipTextureObject_t texture;
    hipSurfaceObject_t surface;
    linear.res.linear = {upload(1), format, BYTES};
    CHECK(hipCreateTextureObject(&texture, &linear, &sampling, nullptr));
    Sampled sampled = {3, texture}, *uploaded = (Sampled*)device_ints();
    CHECK(hipMemcpy(uploaded, &sampled, sizeof sampled, hipMemcpyHostToDevice));
    int *out = device_ints(), host[8][9];
    fetch<<<1, N>>>(out, texture, sampled, uploaded);
    show("fetched", out);
    CHECK(hipMallocArray(&array.res.array.array, &format, 8, 8, hipArraySurfaceLoadStore));
    CHECK(hipCreateSurfaceObject(&surface, &array));
    stamp<<<1, N>>>(surface);
    CHECK(hipMemcpy2DFromArray(host, sizeof *host, array.res.array.array, 0, 0, 32, 8, hipMemcpyDeviceToHost));
}

using Step = int (*)(int);
__device__ int triple(int x) { return 3 * x; }
__device__ Step chosen = triple;
__device__ int table[N] = {1, 2, 3, 4, 5};

struct Found {
    int *variable, *heap;
};

__global__ void find(Found* found) { *found = {table, new int(7)}; }
__global__ void apply(int* out, Step direct, const Step* uploaded, const int* variable, const int* heap) {
    out[threadIdx.x] = direct(threadIdx.x) + (*uploaded)(*variable) + *heap;
}

void code_addresses() {
    Step step, *uploaded = (Step*)device_ints();
    Found found, *on_device = (Found*)device_ints();
    int *out = device_ints(), input = 11;
    CHECK(hipMemcpyFromSymbol(&step, HIP_SYMBOL(chosen), sizeof step));
    CHECK(hipMemcpy(uploaded, &step, sizeof step, hipMemcpyHostToDevice));
    CHECK(hipMemcpyToSymbol(table, &input, sizeof input));
    find<<<1, 1>>>(on_device);
    CHECK(hipMemcpy(&found, on_device, sizeof found, hipMemcpyDeviceToHost));
    CHECK(hipMemcpy(found.variable + 3, &input, sizeof input, hipMemcpyHostToDevice));
    apply<<<1, N>>>(out, step, uploaded, found.variable + 3, found.heap);
    show("applied", out);
}

struct __attribute__((packed)) Packed {
    char tag;
    const int *begin, *end, *registered;
};

__global__ void total(int* out, const int* begin, const int* end, const Packed* packed) {
    out[threadIdx.x] = (end - begin) + (packed->end - packed->begin) * packed->registered[threadIdx.x];
}

void odd_pointers() {
    static int own[N];
    int *data = upload(1), *out = device_ints(), *registered;
    fill(own, 2);
    CHECK(hipHostRegister(own, sizeof own, hipHostRegisterMapped));
    CHECK(hipHostGetDevicePointer((void**)&registered, own, 0));
    // Its first use as an argument shows that kernels can reach it.
    mix<<<1, N>>>(out, registered, 1);
    Packed packed = {'x', data, data + N, registered}, *uploaded = (Packed*)device_ints();
    CHECK(hipMemcpy(uploaded, &packed, sizeof packed, hipMemcpyHostToDevice));
    total<<<1, N>>>(out, data, data + N, uploaded);
    show("total", out);
    CHECK(hipHostUnregister(own));
}

__global__ void unmask(int* out, size_t masked) { out[threadIdx.x] = ((int*)~masked)[threadIdx.x]; }
__global__ void untag(int* out, size_t tagged) { out[threadIdx.x] = ((int*)(tagged << 16 >> 16))[threadIdx.x]; }

void masked_pointer() {
    int* out = device_ints();
    unmask<<<1, N>>>(out, ~size_t(upload(1)));
    show("unmasked", out);
    CHECK(hipFree(out));
}

void tagged_pointer() {
    int *out = device_ints(), *pinned = pinned_ints();
    untag<<<1, N>>>(out, size_t(upload(1)) | 5ull << 48);
    CHECK(hipMemcpy(pinned, out, BYTES, hipMemcpyDeviceToHost));
    CHECK(hipHostFree(pinned));
}

// ---- Nodes

void set_value(hipGraphNode_t node, int value) {
    hipMemsetParams params;
    CHECK(hipGraphMemsetNodeGetParams(node, &params));
    params.value = value;
    CHECK(hipGraphMemsetNodeSetParams(node, &params));
}

void nodes() {
    hipStream_t stream = new_stream();
    int *data = device_ints(), copied[N];
    hipGraph_t open = nullptr, clone;
    hipGraphNode_t read, node, next, from[4], to[4];
    hipStreamCaptureStatus status;
    const hipGraphNode_t* tail;
    size_t count;
    hipGraph_t graph = capture(stream, [&] {
        for (int part = 0; part < 4; part++) CHECK(hipMemsetAsync(data + part * N / 4, 0, BYTES / 4, stream));
        CHECK(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &open, &tail, &count));
        node = tail[0];
        CHECK(hipGraphAddMemcpyNode1D(&read, open, tail, count, copied, data, BYTES / 2, hipMemcpyDeviceToHost));
        CHECK(hipStreamUpdateCaptureDependencies(stream, &read, 1, hipStreamSetCaptureDependencies));
    });
    // Outside a capture, this leaves the graph's variable as it was.
    CHECK(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &open, &tail, &count));
    set_value(node, 4);
    CHECK(hipGraphNodeGetDependencies(node, &next, &(count = 1)));
    set_value(next, 3);
    CHECK(hipGraphGetRootNodes(graph, &node, &(count = 1)));
    CHECK(hipGraphNodeGetDependentNodes(node, &next, &(count = 1)));
    set_value(next, 2);
    CHECK(hipGraphClone(&clone, graph));
    CHECK(hipGraphGetEdges(clone, from, to, &(count = 4)));
    set_value(from[0], 1);
    // A larger copy to the same memory comes between a node's creation and its run.
    CHECK(hipMemcpy(copied, upload(1), BYTES, hipMemcpyDeviceToHost));
    CHECK(hipGraphLaunch(instantiate(clone), stream));
    CHECK(hipStreamSynchronize(stream));
    show("set", data);
}

// ---- Copies

void copies() {
    constexpr int ROWS = 300;
    static int in[2][ROWS][5], out[2][ROWS][6];
    fill(**in, 1, sizeof in / sizeof(int));
    int *plane = device_ints(ROWS * 4), *pinned = pinned_ints(ROWS * 8);
    hipStream_t stream = new_stream();
    CHECK(hipMemcpy2D(plane, 16, in, 20, 16, ROWS, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2DAsync(pinned, 32, plane, 16, 16, ROWS, hipMemcpyDeviceToHost, stream));
    CHECK(hipStreamSynchronize(stream));

    hipPitchedPtr volume;
    hipMemcpy3DParms copy = {};
    CHECK(hipMalloc3D(&volume, copy.extent = make_hipExtent(12, ROWS - 1, 2)));
    copy.srcPtr = make_hipPitchedPtr(in, 20, 5, ROWS), copy.srcPos = {4, 1, 0}, copy.dstPtr = volume, copy.kind = hipMemcpyDefault;
    CHECK(hipMemcpy3D(&copy));
    copy.srcPtr = volume, copy.dstPos = copy.srcPos, copy.srcPos = {}, copy.dstPtr = make_hipPitchedPtr(out, 24, 6, ROWS);
    CHECK(hipMemcpy3D(&copy));

    hipArray_t array;
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    CHECK(hipMallocArray(&array, &format, 4, ROWS));
    CHECK(hipMemcpy2DToArray(array, 0, 0, in, 20, 16, ROWS, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2DFromArray(out, 24, array, 0, 0, 16, ROWS, hipMemcpyDeviceToHost));
}

// ---- Threads

void threads() {
    int *data = upload(1), *pinned = pinned_ints();
    std::thread([] { CHECK(hipSetDevice(1)); }).join();
    hipStream_t stream = new_stream();
    hipGraph_t graph = capture(stream, [&] {
        mix<<<1, N, 0, stream>>>(data, data, 1);
        std::thread([&] {
            hipStreamCaptureMode relaxed = hipStreamCaptureModeRelaxed;
            CHECK(hipThreadExchangeStreamCaptureMode(&relaxed));
            device_ints();
        }).join();
    });
    GIVES(hipDeviceEnablePeerAccess(0, 0), hipErrorInvalidDevice);
    CHECK(hipGraphLaunch(instantiate(graph), stream));
    CHECK(hipStreamSynchronize(stream));

    // The main thread's own stream is held up, and the helper's is not. It releases the main thread in its wait.
    int* flag = device_ints();
    CHECK(hipMemset(flag, 0, BYTES));
    CHECK(hipDeviceSynchronize());
    std::atomic<bool> has_stream = false;
    std::thread helper([&] {
        CHECK(hipMemsetAsync(flag + 1, 0, 4, hipStreamPerThread));
        has_stream = true;
        usleep(200000);
        mix<<<1, N, 0, hipStreamPerThread>>>(data, data, 2);
        CHECK(hipStreamWriteValue32(hipStreamPerThread, flag, 1, 0));
    });
    while (!has_stream) usleep(100);
    CHECK(hipStreamWaitValue32(hipStreamPerThread, flag, 1, hipStreamWaitValueEq));
    CHECK(hipMemcpyAsync(pinned, data, BYTES, hipMemcpyDeviceToHost, hipStreamPerThread));
    CHECK(hipStreamSynchronize(hipStreamPerThread));
    helper.join();
}

// ---- Host memory that both sides write

struct Mailbox {
    int input[N], flag, unused[15], count;
};

__global__ void gate(int* out, volatile Mailbox* box) {
    while (!box->flag) __builtin_amdgcn_s_sleep(100);
    out[threadIdx.x] += box->input[threadIdx.x];
}

template <typename Answer>
void gated(int rounds, Answer answer) {
    int* out = upload(1);
    Mailbox* box = (Mailbox*)pinned_ints(2 * N);
    for (int round = 0; round < rounds; round++) {
        box->flag = 0;
        gate<<<1, N>>>(out, box);
        answer([&] {
            usleep(30000);
            fill(box->input, round + 2);
            __atomic_store_n(&box->flag, 1, __ATOMIC_RELEASE);
        });
    }
    show("gated", out);
}

void flag() {
    gated(3, [](auto release) {
        release();
        CHECK(hipDeviceSynchronize());
    });
}

void flag_from_thread() {
    gated(1, [](auto release) {
        std::thread helper(release);
        CHECK(hipDeviceSynchronize());
        helper.join();
    });
}

__global__ void converse(volatile int* words) {
    for (int turn = 1; turn <= 3; turn++) {
        while (words[0] != turn) __builtin_amdgcn_s_sleep(100);
        words[16] = turn;
    }
}

void conversation() {
    volatile int* words = pinned_ints();
    words[0] = words[16] = 0;
    converse<<<1, 1>>>(words);
    for (int turn = 1; turn <= 3; turn++)
        for (words[0] = turn; words[16] != turn;) usleep(100);
    CHECK(hipDeviceSynchronize());
}

__global__ void advance(int* data) { data[threadIdx.x] = data[threadIdx.x] * 3 + 1; }

void slots() {
    int* slots;
    CHECK(hipMallocManaged(&slots, 3 * BYTES));
    // The CPU fills the next slot while a kernel may be writing the last, and sometimes after it has.
    for (int slot = 0; slot < 3; slot++) {
        fill(slots + slot * N, slot + 1);
        advance<<<1, N>>>(slots + slot * N);
        usleep(slot * 20000);
    }
    advance<<<1, N>>>(slots);
    CHECK(hipDeviceSynchronize());
}

// The CPU fills the source of a copy that a stream has yet to reach.
void held_copy() {
    hipStream_t stream = new_stream();
    int *data = device_ints(), *input = pinned_ints(), *flag = pinned_ints(1);
    *flag = 0;
    CHECK(hipStreamWaitValue32(stream, flag, 1, hipStreamWaitValueEq));
    CHECK(hipMemcpyAsync(data, input, BYTES, hipMemcpyHostToDevice, stream));
    fill(input, 5);
    std::thread helper([&] {
        usleep(30000);
        __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
    });
    CHECK(hipStreamSynchronize(stream));
    helper.join();
    show("released", data);
}

// The CPU learns from a flag that results have arrived, and changes some.
void polled() {
    int *data = upload(1), *copied = pinned_ints(), *managed;
    volatile int* flag = pinned_ints(1);
    hipStream_t stream = new_stream();
    CHECK(hipMallocManaged(&managed, BYTES));
    fill(managed, 2);
    *flag = 0;
    for (int step = 1; step <= 3; step++) {
        advance<<<1, N, 0, stream>>>(managed);
        mix<<<1, N, 0, stream>>>(data, managed, step);
        CHECK(hipMemcpyAsync(copied, data, BYTES, hipMemcpyDeviceToHost, stream));
        CHECK(hipStreamWriteValue32(stream, (void*)flag, step, 0));
        while (*flag != step) usleep(100);
        print("copied", copied);
    }
    CHECK(hipDeviceSynchronize());
}

// It needs a large BAR.
void direct() {
    int *data = upload(1), *half_used = device_ints();
    for (int step = 0; step < 2; step++) {
        advance<<<1, N>>>(data);
        CHECK(hipDeviceSynchronize());
        data[1] = data[0] + 5;
    }
    mix<<<1, 1>>>(half_used, data + 1, 1);
    CHECK(hipDeviceSynchronize());
}

void half_used_array() {
    int host[N] = {};
    hipArray_t array;
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    CHECK(hipMallocArray(&array, &format, 8, 8));
    CHECK(hipMemcpy2DToArray(array, 0, 0, host, 32, 32, 4, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2DFromArray(host, 32, array, 0, 0, 32, 8, hipMemcpyDeviceToHost));
}

void half_used() {
    int* out = device_ints();
    mix<<<1, N / 2>>>(out, upload(1), 1);
    int host[N];
    CHECK(hipMemcpy(host, out, BYTES, hipMemcpyDeviceToHost));
}

int main(int argc, char** argv) {
#define CASE(name) {#name, name}
    std::map<std::string, void (*)()> cases = {
        CASE(textures), CASE(code_addresses), CASE(odd_pointers), CASE(masked_pointer), CASE(tagged_pointer), CASE(nodes),
        CASE(copies), CASE(threads), CASE(flag), CASE(flag_from_thread), CASE(conversation), CASE(slots), CASE(held_copy),
        CASE(polled), CASE(direct), CASE(half_used_array), CASE(half_used),
    };
    for (int index = 1; index < argc; index++) cases.at(argv[index])();
}
