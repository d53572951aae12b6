// held_up flag|copy
// A write to host memory is queued behind a host function, and only then does other work get that memory.
#include <atomic>

#include "../common.h"

std::atomic<bool> is_all_queued;

int main(int, char** argv) {
    int *data = upload(1), *host = pinned_ints();
    hipStream_t first = new_stream(), second = new_stream();
    fill(host, 0);
    *host = 1;
    // The second of these begins after the last call below.
    for (int count = 0; count < 2; count++)
        CHECK(hipLaunchHostFunc(first, [](void*) { while (!is_all_queued) usleep(100); }, nullptr));
    if (strcmp(argv[1], "flag") == 0) {
        mix<<<1, N, 0, first>>>(data, data, 1);
        CHECK(hipStreamWriteValue32(first, host, 3, 0));
        CHECK(hipStreamWaitValue32(second, host, 3, hipStreamWaitValueGte));
        mix<<<1, N, 0, second>>>(data, data, 2);
    } else {
        CHECK(hipMemcpyAsync(host, data, BYTES, hipMemcpyDeviceToHost, first));
        mix<<<1, N, 0, first>>>(data, host, 2);
    }
    is_all_queued = true;
    CHECK(hipDeviceSynchronize());
    show("data", data);
}
