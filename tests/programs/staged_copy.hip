// An earlier operation on the stream writes an upload's source after the upload's call has returned.
#include "common.h"

int main() {
    hipStream_t stream = new_stream();
    int *a = upload(1), *b = device_ints(), *staging = pinned_ints();
    fill(staging, 9);
    mix<<<1, N, 0, stream>>>(a, a, 1);
    CHECK(hipMemcpyAsync(staging, a, BYTES / 2, hipMemcpyDeviceToHost, stream));
    CHECK(hipMemcpyAsync(b, staging, BYTES, hipMemcpyHostToDevice, stream));
    CHECK(hipStreamSynchronize(stream));
    show("b", b);
}
