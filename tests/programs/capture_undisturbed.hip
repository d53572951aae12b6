// The tool's own calls, for new memory and for a first launch, must not break a capture or change the last error.
#include "common.h"

int main() {
    int* data = upload(1);
    hipStream_t stream = new_stream(hipStreamDefault);
    hipStreamCaptureMode relaxed = hipStreamCaptureModeRelaxed;
    int* late;
    hipGraph_t graph = capture(stream, [&] {
        CHECK(hipThreadExchangeStreamCaptureMode(&relaxed));
        late = device_ints(1 << 20);
        CHECK(hipThreadExchangeStreamCaptureMode(&relaxed));
        mix<<<1, N, 0, stream>>>(late, data, 1);
    });
    CHECK(hipGetLastError());
    CHECK(hipGraphLaunch(instantiate(graph), stream));
    show("late", late);
}
