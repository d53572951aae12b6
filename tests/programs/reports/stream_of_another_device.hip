// After ROCm/rocm-systems 852. A loop makes a stream on each GPU, and a second loop launches on each without choosing its
// device again.
// A perfect tool says: stream1 belongs to device 0, and the thread's device was 1.
#include "report.h"

__global__ void count(int* total) { atomicAdd(total, 1); }

int main(int argc, char** argv) {
    hipStream_t streams[2];
    int* totals[2];
    for (int device = 0; device < 2; device++) {
        OK(hipSetDevice(device));
        OK(hipStreamCreate(&streams[device]));
        totals[device] = uploaded(std::vector<int>(1));
    }
    for (int device = 0; device < 2; device++) {
        if (is_fixed(argc, argv)) OK(hipSetDevice(device));
        count<<<1, 64, 0, streams[device]>>>(totals[device]);  // mistake
        OK(hipGetLastError());
        OK(hipStreamSynchronize(streams[device]));
    }
    return outcome(downloaded(totals[0], 1)[0] == 64);
}
