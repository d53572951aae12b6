// A stream is held up until the CPU releases it, so a recorder that waited for a read-back would never return.
// The CPU fills the source of an upload only after queuing it.
// mutate: launch
#include <atomic>

#include "common.h"

int main() {
    hipStream_t stream = new_stream();
    int *data = device_ints(), *input = pinned_ints(), *output = pinned_ints(), *flag = pinned_ints(1);
    static std::atomic<bool> open;
    for (bool by_flag : {false, true}) {
        *flag = 0;
        if (by_flag) CHECK(hipStreamWaitValue32(stream, flag, 1, hipStreamWaitValueEq));
        else CHECK(hipLaunchHostFunc(stream, [](void*) { while (!open) usleep(100); }, nullptr));
        CHECK(hipMemcpyAsync(data, input, BYTES, hipMemcpyHostToDevice, stream));
        mix<<<1, N, 0, stream>>>(data, data, 1);
        CHECK(hipMemcpyAsync(output, data, BYTES, hipMemcpyDeviceToHost, stream));
        fill(input, by_flag + 1);
        open = true;
        __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
        CHECK(hipStreamSynchronize(stream));
        print("output", output);
    }
}
