// Kernels that read the device's clock, launched directly and from graphs. Prints when each one ran.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <thread>

constexpr int slots = 24;
struct Stamps { long long begin, end; };

template <int name> __global__ void stamp(int slot, Stamps* stamps) {
    stamps[slot].begin = wall_clock64();
    while (wall_clock64() - stamps[slot].begin < 5000) {}
    stamps[slot].end = wall_clock64();
}

template <class Record> void launch_as_graph(hipStream_t stream, Record record) {
    hipGraph_t graph;
    hipGraphExec_t exec;
    (void)hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal);
    record();
    (void)hipStreamEndCapture(stream, &graph);
    (void)hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0);
    (void)hipGraphLaunch(exec, stream);
}

int main() {
    int devices, kilohertz;
    (void)hipGetDeviceCount(&devices);
    (void)hipSetDevice(devices - 1);
    (void)hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, devices - 1);
    Stamps *stamps, seen[slots];
    char* scratch;
    hipStream_t left, right;
    hipEvent_t fork, join;
    (void)hipMalloc(&stamps, sizeof seen);
    (void)hipMalloc(&scratch, 512);
    (void)hipMemset(stamps, 0, sizeof seen);
    (void)hipStreamCreate(&left);
    (void)hipStreamCreate(&right);
    (void)hipEventCreate(&fork);
    (void)hipEventCreate(&join);

    std::thread other([&] {
        (void)hipSetDevice(devices - 1);
        for (int slot = 0; slot < 8; slot++) stamp<0><<<1, 1, 0, slot % 2 ? left : right>>>(slot, stamps);
    });
    for (int slot = 8; slot < 16; slot++) stamp<0><<<1, 1, 0, left>>>(slot, stamps);
    other.join();

    launch_as_graph(left, [&] {
        stamp<0><<<1, 1, 0, left>>>(16, stamps);
        (void)hipMemsetAsync(scratch, 1, 256, left);
        stamp<1><<<1, 1, 0, left>>>(17, stamps);
        (void)hipMemcpyAsync(scratch + 256, scratch, 256, hipMemcpyDeviceToDevice, left);
        stamp<0><<<1, 1, 0, left>>>(18, stamps);
    });
    launch_as_graph(left, [&] {
        (void)hipMemsetAsync(scratch, 2, 256, left);
        (void)hipEventRecord(fork, left);
        (void)hipStreamWaitEvent(right, fork);
        stamp<0><<<1, 1, 0, left>>>(19, stamps);
        stamp<0><<<1, 1, 0, right>>>(20, stamps);
        (void)hipEventRecord(join, right);
        (void)hipStreamWaitEvent(left, join);
    });
    (void)hipDeviceSynchronize();
    if (hipMemcpy(seen, stamps, sizeof seen, hipMemcpyDeviceToHost) != hipSuccess) return 1;
    for (auto [begin, end] : seen)
        if (begin) printf("%.0Lf %.0Lf\n", begin * 1e6L / kilohertz, end * 1e6L / kilohertz);
}
