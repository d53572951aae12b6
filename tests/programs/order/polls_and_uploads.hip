// polls_and_uploads reads|changes
// The CPU waits for a result by polling a word that a copy sets, and uploads the result again.
#include <string>

#include "../common.h"

int main(int, char** argv) {
    int *data = upload(1), *staging = pinned_ints(), *flag = pinned_ints(1);
    hipStream_t stream = new_stream();
    *flag = 0;
    mix<<<1, N, 0, stream>>>(data, data, 1);
    CHECK(hipMemcpyAsync(staging, data, BYTES, hipMemcpyDeviceToHost, stream));
    CHECK(hipMemcpyAsync(flag, data, 4, hipMemcpyDeviceToHost, stream));
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) usleep(100);
    if (argv[1] == std::string("changes")) staging[1] = 7;
    CHECK(hipMemcpyAsync(data, staging, BYTES, hipMemcpyHostToDevice, stream));
    mix<<<1, N, 0, stream>>>(data, data, 2);
    CHECK(hipStreamSynchronize(stream));
    show("data", data);
}
