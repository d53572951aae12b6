// With this flag the headers call the `_spt` functions, whose default stream is the thread's own.
// flags: -fgpu-default-stream=per-thread
// dump: hipLaunchKernel_spt(
// not on the cpu: textures, surfaces and arrays are not emulated
// not on: gfx90a gfx942
#include "common.h"

__device__ int table[N];

void increment(void* data) { ((int*)data)[0]++; }

void copies(int* data, int* pinned) {
    int host[N];
    fill(host, 3);
    hipPitchedPtr box = make_hipPitchedPtr(data + 32, 16, 16, 4);
    CHECK(hipMemset(data, 1, 3));
    CHECK(hipMemsetAsync(data + 1, 2, 3, nullptr));
    CHECK(hipMemset2D(data + 2, 16, 3, 3, 2));
    CHECK(hipMemset2DAsync_spt(data + 3, 16, 4, 3, 2, nullptr));
    CHECK(hipMemset3D(box, 5, make_hipExtent(7, 2, 2)));
    CHECK(hipMemset3DAsync(box, 6, make_hipExtent(3, 2, 2), nullptr));
    CHECK(hipMemcpy2D(data + 8, 16, host, 32, 4, 2, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2DAsync(data + 9, 16, pinned, 32, 4, 2, hipMemcpyHostToDevice, nullptr));
    hipMemcpy3DParms copy = {};
    copy.srcPtr = make_hipPitchedPtr(host, 16, 16, 4), copy.dstPtr = box, copy.dstPos.x = 8;
    copy.extent = make_hipExtent(4, 2, 2), copy.kind = hipMemcpyHostToDevice;
    CHECK(hipMemcpy3D(&copy));
    copy.dstPos.x = 12;
    CHECK(hipMemcpy3DAsync(&copy, nullptr));
    show("copied", data);

    CHECK(hipMemcpyToSymbol(table, host, BYTES));
    CHECK(hipMemcpyToSymbolAsync(table, pinned, 16, 8, hipMemcpyHostToDevice, nullptr));
    CHECK(hipMemcpyFromSymbolAsync(pinned, table, 64, 0, hipMemcpyDeviceToHost, nullptr));
    CHECK(hipMemcpyFromSymbol(host, table, BYTES));
    print("symbol", host), print("symbol", pinned);

    hipArray_t array;
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    CHECK(hipMallocArray(&array, &format, 8, 8));
    CHECK(hipMemcpy2DToArray(array, 0, 0, host, 32, 32, 8, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2DToArrayAsync(array, 8, 1, pinned, 32, 16, 2, hipMemcpyHostToDevice, nullptr));
    CHECK(hipMemcpy2DFromArrayAsync(pinned, 32, array, 0, 0, 32, 8, hipMemcpyDeviceToHost, nullptr));
    CHECK(hipMemcpy2DFromArray(host, 32, array, 4, 1, 16, 4, hipMemcpyDeviceToHost));
    // HIP writes only the first of these eight numbers.
    host[41] = -1;
    CHECK(hipMemcpyFromArray(host + 40, array, 0, 1, 32, hipMemcpyDeviceToHost));
    CHECK(hipStreamSynchronize(nullptr));
    print("array", host), print("array", pinned);
}

void ordering(int* data, int* pinned) {
    hipStream_t other = new_stream();
    hipEvent_t done = new_event();
    unsigned flags;
    int priority, salt = 2;
    void *args[] = {&data, &data, &salt}, *function;
    CHECK(hipStreamGetFlags(other, &flags));
    CHECK(hipStreamGetPriority(other, &priority));
    CHECK(hipGetDriverEntryPoint_spt("hipMemcpy", &function, 0, nullptr));
    CHECK(hipLaunchCooperativeKernel((const void*)mix, 1, N, args, 0u, nullptr));
    CHECK(hipEventRecord(done, nullptr));
    CHECK(hipStreamWaitEvent(other, done, 0));
    CHECK(hipMemcpyAsync(pinned, data, BYTES, hipMemcpyDeviceToHost, other));
    CHECK(hipStreamSynchronize(other));
    CHECK(hipLaunchHostFunc(nullptr, increment, pinned));
    CHECK(hipStreamAddCallback(nullptr, [](hipStream_t, hipError_t, void* data) { increment(data); }, pinned, 0));
    CHECK(hipMemcpyAsync(data, pinned, BYTES, hipMemcpyHostToDevice, nullptr));
    CHECK(hipStreamSynchronize(nullptr));
    CHECK(hipStreamQuery(nullptr));
    show("ordered", data);
}

// The null stream cannot be captured, so this works only on the thread's own.
void captured(int* data) {
    hipGraph_t graph = capture(nullptr, [&] {
        hipStreamCaptureStatus status;
        unsigned long long id;
        mix<<<1, N>>>(data, data, 3);
        CHECK(hipStreamIsCapturing(nullptr, &status));
        CHECK(hipStreamGetCaptureInfo(nullptr, &status, &id));
        CHECK(hipStreamGetCaptureInfo_v2(nullptr, &status, &id, nullptr, nullptr, nullptr));
        EXPECT(status == hipStreamCaptureStatusActive);
    });
    CHECK(hipGraphLaunch(instantiate(graph), nullptr));
    show("captured", data);
}

int main() {
    int *data = upload(1), *pinned = pinned_ints();
    fill(pinned, 2);
    mix<<<1, N>>>(data, data, 1);
    copies(data, pinned);
    ordering(data, pinned);
    captured(data);
}
