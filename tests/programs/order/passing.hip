// passing stream|kernel|graph|gated|lasting
// A kernel changes managed memory, and a fill or another kernel restores it. On a slow GPU, a call comes between the two.
// With `lasting`, it is the CPU that changes it, after the fill and with no wait.
#include <string>

#include "../common.h"

constexpr int FILLED = 0x01010101;

__global__ void set(int* flag) { *flag = 1; }

__global__ void restore(int* ints) { ints[threadIdx.x] = FILLED; }

int main(int, char** argv) {
    std::string way = argv[1];
    int *data = upload(1), *other = upload(2), *managed, *flag = pinned_ints();
    hipStream_t stream = new_stream();
    CHECK(hipMallocManaged(&managed, BYTES));
    memset(managed, 1, BYTES);
    *flag = 0;
    auto work = [&] {
        mix<<<1, N, 0, stream>>>(managed, data, 1);
        mix<<<1, N, 0, stream>>>(data, managed, 2);
        if (way == "kernel") restore<<<1, N, 0, stream>>>(managed);
        else CHECK(hipMemsetAsync(managed, 1, BYTES, stream));
    };
    if (way == "graph") {
        CHECK(hipGraphLaunch(instantiate(capture(stream, work)), stream));
    } else {
        work();
    }
    if (way == "gated") CHECK(hipLaunchHostFunc(stream, [](void*) {}, nullptr));
    // A fast GPU has finished by the time that a replay has made these calls.
    for (int count = 0, device; count < 1000; count++) CHECK(hipGetDevice(&device));
    if (way == "lasting") {
        set<<<1, 1, 0, stream>>>(flag);
        while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) usleep(100);
        // The recorder may have caught the bytes in between. This launch shows it the restored ones.
        set<<<1, 1, 0, stream>>>(other);
        fill(managed, 9);
    } else {
        for (int tries = 0; tries < 1000 && __atomic_load_n(managed + N - 1, __ATOMIC_ACQUIRE) == FILLED; tries++)
            usleep(1000);
    }
    mix<<<1, N, 0, stream>>>(other, way == "lasting" ? other : managed, 3);
    CHECK(hipStreamSynchronize(stream));
    show("data", data);
    show("other", other);
}
