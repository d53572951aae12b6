// A stream is destroyed with a read-back in it, while another thread is in a call. That proves nothing to the recorder.
#include <thread>

#include "../common.h"
#include "../take_time.h"

int main() {
    int *data = upload(1), *result = pinned_ints();
    hipStream_t slow = new_stream(), going = new_stream();
    take_time(400, slow);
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
