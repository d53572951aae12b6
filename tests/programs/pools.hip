// Stream-ordered allocations share pages and reuse addresses, also inside a graph.
#include "common.h"

int main() {
    hipStream_t stream = new_stream();
    int* data = upload(1);
    auto through_scratch = [&](size_t size) {
        int* scratch;
        CHECK(hipMallocAsync(&scratch, size, stream));
        int* end = scratch + size / sizeof(int) - N;
        mix<<<1, N, 0, stream>>>(end, data, 1);
        mix<<<1, N, 0, stream>>>(data, end, 2);
        CHECK(hipFreeAsync(scratch, stream));
    };
    int* kept;
    CHECK(hipMallocAsync(&kept, 1000, stream));
    for (size_t size : {BYTES, size_t(3 << 20), BYTES}) through_scratch(size);
    hipGraphExec_t exec = instantiate(capture(stream, [&] { through_scratch(BYTES); }));
    for (int i = 0; i < 2; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
    show("data", data);
}
