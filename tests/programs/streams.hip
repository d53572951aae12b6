// Each way to learn that an asynchronous read-back has arrived. The program reuses its buffer at once.
// checked: 1536
// dump: hipStreamCreateWithFlags(stream=&stream1, flags=hipStreamNonBlocking)
// dump: hipStreamWaitEvent(stream=stream2, event=event1
#include "common.h"

int main() {
    hipStream_t first = new_stream(), second = new_stream(), blocking = new_stream(hipStreamDefault);
    hipEvent_t event = new_event();
    int *data = upload(1), *pinned = pinned_ints();
    auto round = [&](hipStream_t stream, auto wait) {
        mix<<<1, N, 0, stream>>>(data, data, 1);
        CHECK(hipMemcpyAsync(pinned, data, BYTES, hipMemcpyDeviceToHost, stream));
        CHECK(hipEventRecord(event, stream));
        wait();
        print("pinned", pinned);
        memset(pinned, 0, BYTES);
    };
    round(first, [&] { CHECK(hipStreamSynchronize(first)); });
    round(first, [&] { CHECK(hipEventSynchronize(event)); });
    round(first, [&] { CHECK(hipDeviceSynchronize()); });
    round(first, [&] {
        CHECK(hipStreamWaitEvent(second, event));
        CHECK(hipStreamSynchronize(second));
    });
    round(blocking, [&] { CHECK(hipStreamSynchronize(nullptr)); });
    round(blocking, [&] { upload(2, data); });
    CHECK(hipDeviceSynchronize());
}
