// early copy|kernel|spin
// HIP runs the host functions of all streams on one thread. The first stream's comes first here only because the
// program sleeps. At replay the second's arrives sooner and blocks that thread, so it must end before its turn, while
// calls that use its memory are still to come.
#include <atomic>
#include <string>

#include "../common.h"
#include "../take_time.h"

int main(int, char** argv) {
    std::string way = argv[1];
    int *data = upload(1), *staging = pinned_ints();
    hipStream_t first = new_stream(), second = new_stream();
    static std::atomic<bool> may_end{way != "spin"};
    for (int i = 0; i < N; i++) staging[i] = i;
    mix<<<1, N, 0, second>>>(data, data, 1);
    CHECK(hipDeviceSynchronize());

    take_time(900, first);
    CHECK(hipLaunchHostFunc(first, [](void*) {}, nullptr));
    usleep(800000);
    take_time(200, second);
    auto change = [](void* ints) {
        while (!may_end) usleep(100);
        ((int*)ints)[0] += 5;
    };
    CHECK(hipLaunchHostFunc(second, change, staging));
    auto use = [&] {
        if (way == "kernel") mix<<<1, N, 0, second>>>(staging, staging, 2);
        CHECK(hipMemcpyAsync(data, staging, BYTES, hipMemcpyHostToDevice, second));
        mix<<<1, N, 0, second>>>(data, data, 3);
    };
    if (way == "spin") use();
    CHECK(hipStreamSynchronize(first));
    if (way != "spin") use();
    if (way == "spin") {
        staging[N - 1] = 77;
        CHECK(hipStreamSynchronize(first));
        may_end = true;
    }
    CHECK(hipDeviceSynchronize());
    show("data", data);
}
