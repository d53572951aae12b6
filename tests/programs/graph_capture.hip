// A capture across two streams, with copies from and to pinned and pageable memory, whose source changes between launches.
// checked: 1536
// dump: hipStreamBeginCapture(stream=stream1, mode=hipStreamCaptureModeGlobal)
// dump: hipGraphLaunch(graphExec=exec1, stream=stream1)
#include "common.h"

int main() {
    hipStream_t main = new_stream(), side = new_stream();
    hipEvent_t fork = new_event(), join = new_event();
    int *a = device_ints(), *b = device_ints(), *c = device_ints(), *input = pinned_ints(), *output = pinned_ints(), pageable[N];
    hipGraphExec_t exec = instantiate(capture(main, [&] {
        CHECK(hipMemcpyAsync(a, input, BYTES, hipMemcpyHostToDevice, main));
        CHECK(hipEventRecord(fork, main));
        CHECK(hipStreamWaitEvent(side, fork));
        mix<<<1, N, 0, main>>>(b, a, 1);
        mix<<<1, N, 0, side>>>(c, a, 2);
        CHECK(hipMemcpyAsync(pageable, c, BYTES, hipMemcpyDeviceToHost, side));
        CHECK(hipEventRecord(join, side));
        CHECK(hipStreamWaitEvent(main, join));
        CHECK(hipMemcpyAsync(output, b, BYTES, hipMemcpyDeviceToHost, main));
    }));
    for (int seed = 1; seed <= 3; seed++) {
        fill(input, seed);
        CHECK(hipGraphLaunch(exec, main));
        CHECK(hipStreamSynchronize(main));
        print("output", output);
        print("pageable", pageable);
    }
}
