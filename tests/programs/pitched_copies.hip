// The gaps between host rows hold other data, which is not for the trace. Also 3D copies.
// absent: between the rows
#include <sys/mman.h>

#include "common.h"

int main() {
    constexpr int ROWS = 4, PAGE = 4096;
    char* rows = (char*)mmap(nullptr, 2 * ROWS * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int row = 0; row < ROWS; row++) {
        fill((int*)(rows + 2 * row * PAGE), row);
        strcpy(rows + 2 * row * PAGE + BYTES, "between the rows");
    }
    int *plane, host[ROWS * N];
    size_t pitch;
    CHECK(hipMallocPitch((void**)&plane, &pitch, BYTES, ROWS));
    CHECK(hipMemcpy2D(plane, pitch, rows, 2 * PAGE, BYTES, ROWS, hipMemcpyHostToDevice));
    CHECK(hipMemset2D(plane + 1, pitch, 7, 8, ROWS));
    mix<<<1, N>>>(plane, plane, 1);

    hipPitchedPtr volume;
    hipMemcpy3DParms copy = {};
    copy.extent = make_hipExtent(BYTES, 2, 2);
    CHECK(hipMalloc3D(&volume, copy.extent));
    copy.srcPtr = make_hipPitchedPtr(plane, pitch, BYTES, 2), copy.dstPtr = volume, copy.kind = hipMemcpyDefault;
    CHECK(hipMemcpy3D(&copy));
    copy.srcPtr = volume, copy.dstPtr = make_hipPitchedPtr(host, BYTES, BYTES, 2);
    CHECK(hipMemcpy3D(&copy));
    print("volume", host, ROWS * N);
}
