// HIP runs the host functions of all streams on one thread. The first stream's comes first here only because the
// program sleeps, so at replay the second's arrives before its turn and blocks that thread.
#include "common.h"
#include "take_time.h"

int main() {
    int *data[2] = {upload(1), upload(2)}, *staging[2] = {pinned_ints(), pinned_ints()};
    hipStream_t streams[2] = {new_stream(), new_stream()};
    for (int i = 0; i < 2; i++) {
        mix<<<1, N, 0, streams[i]>>>(data[i], data[i], 1);
        take_time(i == 0 ? 300 : 100, streams[i]);
        CHECK(hipMemcpyAsync(staging[i], data[i], BYTES, hipMemcpyDeviceToHost, streams[i]));
        CHECK(hipLaunchHostFunc(streams[i], [](void* ints) { ((int*)ints)[0] += 5; }, staging[i]));
        CHECK(hipMemcpyAsync(data[i], staging[i], BYTES, hipMemcpyHostToDevice, streams[i]));
        if (i == 0) usleep(250000);
    }
    CHECK(hipDeviceSynchronize());
    for (int* result : data) show("data", result);
}
