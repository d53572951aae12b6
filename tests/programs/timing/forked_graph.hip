// Graphs in which one kernel takes long, and the others no time. Prints how many nanoseconds it took at least.
#include "../common.h"

constexpr long TICKS = 250000;

__global__ void slow() {
    for (long start = wall_clock64(); wall_clock64() - start < TICKS;) {}
}

template <int NUMBER>
__global__ void quick() {}

int main() {
    hipStream_t main = new_stream(), side = new_stream();
    hipEvent_t fork = new_event(), join = new_event();
    int* data = device_ints();
    // The slow kernel takes each of the places in turn: before the fork, two on each branch, and after the join.
    for (int place = 0; place < 6; place++) {
        auto step = [&](int own, auto kernel, hipStream_t stream) { (own == place ? slow : kernel)<<<1, 1, 0, stream>>>(); };
        for (bool has_fill : {false, true}) {
            hipGraphExec_t exec = instantiate(capture(main, [&] {
                step(0, quick<0>, main);
                CHECK(hipEventRecord(fork, main));
                CHECK(hipStreamWaitEvent(side, fork));
                step(1, quick<1>, main);
                if (has_fill) CHECK(hipMemsetAsync(data, 0, BYTES, main));
                step(2, quick<2>, main);
                step(3, quick<3>, side);
                step(4, quick<4>, side);
                CHECK(hipEventRecord(join, side));
                CHECK(hipStreamWaitEvent(main, join));
                step(5, quick<5>, main);
            }));
            CHECK(hipGraphLaunch(exec, main));
            CHECK(hipStreamSynchronize(main));
        }
    }
    int kilohertz;
    CHECK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    printf("%ld\n", TICKS * 1000000 / kilohertz);
}
