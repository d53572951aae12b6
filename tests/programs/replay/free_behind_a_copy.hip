// One thread frees pooled memory while another's copy is under way. With one hardware queue, that copy waits for a host
// function, and holds the null stream's lock meanwhile.
#include <atomic>
#include <thread>

#include "../common.h"
#include "../take_time.h"

std::atomic<bool> has_begun, may_end;

int main() {
    int *data = upload(1), *pooled;
    hipStream_t blocking = new_stream(hipStreamDefault), held = new_stream();
    CHECK(hipMallocAsync(&pooled, BYTES, blocking));
    CHECK(hipStreamSynchronize(blocking));
    CHECK(hipLaunchHostFunc(held, [](void*) { for (has_begun = true; !may_end;) usleep(1000); }, nullptr));
    while (!has_begun) usleep(1000);
    take_time(300);
    mix<<<1, N>>>(data, data, 1);
    std::thread freer([&] {
        usleep(100000);
        CHECK(hipFreeAsync(pooled, blocking));
    });
    show("data", data);
    may_end = true;
    freer.join();
    CHECK(hipDeviceSynchronize());
}
