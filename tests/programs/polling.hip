// A query that succeeded in the recording is a wait at replay. Times and free memory may differ.
// checked: 512
// dump: hipEventQuery(event=event2) = hipErrorNotReady
#include "common.h"

__global__ void slow_mix(int* data, int rounds) {
    for (int i = 0; i < rounds; i++) data[threadIdx.x] = data[threadIdx.x] * data[threadIdx.x] + i;
}

int main() {
    hipStream_t stream = new_stream();
    hipEvent_t start = new_event(), stop = new_event();
    int *data = upload(1), *pinned = pinned_ints();
    for (bool by_event : {true, false}) {
        CHECK(hipEventRecord(start, stream));
        mix<<<1, N, 0, stream>>>(data, data, 1);
        slow_mix<<<1, N, 0, stream>>>(device_ints(), 400000);
        CHECK(hipMemcpyAsync(pinned, data, BYTES, hipMemcpyDeviceToHost, stream));
        CHECK(hipEventRecord(stop, stream));
        while ((by_event ? hipEventQuery(stop) : hipStreamQuery(stream)) == hipErrorNotReady) usleep(500);
        print("pinned", pinned);
    }
    float milliseconds;
    size_t free, total;
    CHECK(hipEventSynchronize(stop));
    CHECK(hipEventElapsedTime(&milliseconds, start, stop));
    CHECK(hipMemGetInfo(&free, &total));
}
