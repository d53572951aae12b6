// A stream is destroyed with a read-back in it, while another thread is in a call. That proves nothing to the recorder.
#include <thread>

#include "../common.h"

__global__ void spin(long long ticks) {
    for (long long start = wall_clock64(); wall_clock64() - start < ticks;) __builtin_amdgcn_s_sleep(100);
}

int main() {
    int kilohertz, *data = upload(1), *result = pinned_ints();
    hipStream_t slow = new_stream(), going = new_stream();
    CHECK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    spin<<<1, 1, 0, slow>>>(400LL * kilohertz);
    std::thread waiter([&] { CHECK(hipStreamSynchronize(slow)); });
    usleep(100000);
    CHECK(hipMemcpyAsync(result, data, BYTES, hipMemcpyDeviceToHost, going));
    CHECK(hipStreamDestroy(going));
    waiter.join();
    mix<<<1, N>>>(data, data, 1);
    CHECK(hipDeviceSynchronize());
    print("result", result);
    show("data", data);
}
