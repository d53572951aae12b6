// The copies and fills of linear and pitched memory that no other program makes, and batches, one of which fails.
// dump: failIdx=&1
// not on the cpu: may have made some of its copies
#include "common.h"

__device__ int table[N];
__managed__ int counters[N];

hipStream_t stream;

void linear(int* a, int* b) {
    int *pinned = pinned_ints(), host[N];
    fill(host, 3);
    CHECK(hipMemcpyWithStream(a, host, 40, hipMemcpyHostToDevice, stream));
    mix<<<1, N, 0, stream>>>(a, a, 1);
    CHECK(hipMemcpyDtoDAsync(b + 1, a, 60, stream));
    CHECK(hipMemsetD8(b + 20, 1, 5));
    CHECK(hipMemsetAsync(b + 18, 2, 5, stream));
    CHECK(hipMemsetD16Async(b + 22, 0x203, 3, stream));
    CHECK(hipMemsetD32Async(b + 24, -4, 2, stream));
    CHECK(hipMemcpyDtoHAsync(pinned, b, BYTES, stream));
    CHECK(hipStreamSynchronize(stream));
    print("linear", pinned);
}

void symbols() {
    int* pinned = pinned_ints();
    size_t size;
    fill(pinned, 4);
    CHECK(hipGetSymbolSize(&size, table));
    CHECK(hipMemcpyToSymbolAsync(table, pinned, size / 2, 8, hipMemcpyHostToDevice, stream));
    CHECK(hipMemcpyFromSymbolAsync(pinned + 1, table, size - 8, 4, hipMemcpyDeviceToHost, stream));
    CHECK(hipStreamSynchronize(stream));
    print("symbol", pinned);
}

// HIP does not know it as a symbol. It is ordinary managed memory, which the very first launch is handed.
void managed_variable() {
    int host[N];
    fill(host, 5);
    GIVES(hipMemcpyToSymbol(counters, host, BYTES), hipErrorInvalidSymbol);
    GIVES(hipMemcpyFromSymbol(host, counters, BYTES), hipErrorInvalidSymbol);
    CHECK(hipMemcpy(counters + 2, host, BYTES / 2, hipMemcpyDefault));
    mix<<<1, N>>>(counters, counters, 2);
    CHECK(hipMemcpy(host, counters, BYTES, hipMemcpyDefault));
    print("managed variable", host);
}

// The memory is taken as four slices of four rows of 16 bytes.
void fills(int* data) {
    // Widths count bytes, so these end exactly where the allocation does.
    CHECK(hipMemsetD2D16(data, 16, 0x102, 16, 16));
    CHECK(hipMemsetD2D16Async(data + 16, 16, 0x304, 16, 12, stream));
    CHECK(hipMemsetD2D32(data + 32, 16, 5, 16, 8));
    CHECK(hipMemsetD2D32Async(data + 48, 16, 6, 16, 4, stream));
    CHECK(hipMemset2DAsync(data, 16, 1, 3, 2, stream));
    CHECK(hipMemsetD2D8(data + 1, 16, 2, 3, 2));
    CHECK(hipMemsetD2D8Async(data + 2, 16, 3, 3, 2, stream));
    CHECK(hipMemsetD2D16(data + 8, 16, 0x405, 2, 2));
    CHECK(hipMemsetD2D16Async(data + 10, 16, 0x607, 2, 2, stream));
    CHECK(hipMemsetD2D32(data + 16, 16, -8, 4, 2));
    CHECK(hipMemsetD2D32Async(data + 24, 16, -9, 4, 2, stream));
    CHECK(hipMemset3D(make_hipPitchedPtr(data + 32, 16, 16, 4), 10, make_hipExtent(3, 2, 2)));
    CHECK(hipMemset3DAsync(make_hipPitchedPtr(data + 33, 16, 16, 4), 11, make_hipExtent(3, 2, 2), stream));
    show("filled", data);
}

void pitched(int* data) {
    int *pinned = pinned_ints(), host[N];
    fill(pinned, 6), fill(host, 7);
    CHECK(hipMemcpy2DAsync(data, 16, pinned, 32, 8, 2, hipMemcpyHostToDevice, stream));
    hipMemcpy3DParms box = {};
    box.srcPtr = make_hipPitchedPtr(host, 16, 16, 4), box.srcPos = {4, 1, 1}, box.extent = make_hipExtent(8, 2, 2);
    box.dstPtr = make_hipPitchedPtr(data, 16, 16, 4), box.dstPos = {8, 2, 2}, box.kind = hipMemcpyHostToDevice;
    CHECK(hipMemcpy3DAsync(&box, stream));

    hip_Memcpy2D rows = {4, 1, hipMemoryTypeHost, host, nullptr, nullptr, 32, 8, 0, hipMemoryTypeDevice, nullptr, data, nullptr, 16, 8, 2};
    CHECK(hipMemcpyParam2D(&rows));
    rows.dstY = 2, rows.srcY = 3;
    CHECK(hipDrvMemcpy2DUnaligned(&rows));
    rows.dstY = 4, rows.srcHost = pinned;
    CHECK(hipMemcpyParam2DAsync(&rows, stream));
    show("uploaded", data);

    HIP_MEMCPY3D down = {};
    down.srcMemoryType = hipMemoryTypeDevice, down.srcDevice = data, down.srcPitch = 16, down.srcHeight = 4;
    down.dstMemoryType = hipMemoryTypeHost, down.dstHost = host, down.dstPitch = 32, down.dstHeight = 3;
    down.dstXInBytes = 4, down.dstY = 1, down.WidthInBytes = 12, down.Height = 2, down.Depth = 2;
    CHECK(hipDrvMemcpy3D(&down));
    down.dstHost = pinned, down.srcZ = 1;
    CHECK(hipDrvMemcpy3DAsync(&down, stream));
    CHECK(hipStreamSynchronize(stream));
    print("to pageable", host), print("to pinned", pinned);
}

void batches(int* a, int* b) {
    int *pinned = pinned_ints(), host[N];
    fill(pinned, 8), fill(host, 9);
    void *dsts[] = {a, b + 4, pinned + 32}, *srcs[] = {host, pinned, b + 32};
    size_t sizes[] = {40, 24, 64}, failed = 77;
    CHECK(hipMemcpyBatchAsync(dsts, srcs, sizes, 3, nullptr, nullptr, 0, &failed, stream));
    hipMemcpyAttributes in_order = {hipMemcpySrcAccessOrderStream};
    size_t from_the_first = 0;
    // HIP 7.2 refuses attributes.
    puts(hipGetErrorName(hipMemcpyBatchAsync(dsts, srcs, sizes, 3, &in_order, &from_the_first, 1, &failed, stream)));
    CHECK(hipStreamSynchronize(stream));
    show("a", a), show("b", b), print("pinned", pinned);

    fill(host, 10);
    dsts[1] = nullptr;
    GIVES(hipMemcpyBatchAsync(dsts, srcs, sizes, 3, nullptr, nullptr, 0, &failed, stream), hipErrorInvalidValue);
    // HIP 7.15 checks the whole batch first, and names no copy.
    EXPECT(failed == (HIP_VERSION < 71500000 ? 1 : SIZE_MAX));
    show("before the failure", a);

    hipMemcpy3DBatchOp boxes[2] = {};
    for (auto& box : boxes) {
        box.src.type = box.dst.type = hipMemcpyOperandTypePointer;
        box.extent = make_hipExtent(8, 2, 2), box.srcAccessOrder = hipMemcpySrcAccessOrderStream;
    }
    boxes[0].src.op.ptr = {host, 16, 4}, boxes[0].dst.op.ptr = {b, 8, 2};
    boxes[1].src.op.ptr = {a, 8, 2}, boxes[1].dst.op.ptr = {pinned, 32, 2};
    CHECK(hipMemcpy3DBatchAsync(2, boxes, &failed, 0, stream));
    CHECK(hipStreamSynchronize(stream));
    show("box", b), print("box", pinned);
}

int main() {
    CHECK(hipStreamCreate(&stream));
    int *a = upload(1), *b = upload(2);
    managed_variable();
    linear(a, b);
    symbols();
    fills(a);
    pitched(b);
    batches(a, b);
}
