// Each thread has its own current device, last error and default stream, and they hand results to each other.
// gpus: 2
// flags: -fgpu-default-stream=per-thread
// dump: hipLaunchKernel_spt(
#include <thread>

#include "common.h"

int main() {
    int results[4][N];
    std::thread threads[4];
    for (int id = 0; id < 4; id++) {
        threads[id] = std::thread([&, id] {
            CHECK(hipSetDevice(id % 2));
            for (int round = 0; round < 10; round++) {
                int *data = upload(id + round), device;
                if (id == 1) GIVES(hipSetDevice(99), hipErrorInvalidDevice);
                GIVES(hipGetLastError(), id == 1 ? hipErrorInvalidDevice : hipSuccess);
                CHECK(hipGetDevice(&device));
                mix<<<1, N>>>(data, data, device);
                CHECK(hipMemcpy(results[id], data, BYTES, hipMemcpyDeviceToHost));
                CHECK(hipFree(data));
            }
        });
    }
    for (int id = 0; id < 4; id++) threads[id].join(), print("result", results[id]);
}
