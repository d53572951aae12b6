// One graph of parallel kernels that differ only in their template arguments. Prints when each began.
#include "../common.h"

enum class Mode { plain, fancy };
namespace {
template <class T> struct Box {};
}

template <class T, unsigned long size, int shift, bool flag, Mode mode> __global__ void instance(long long ticks, long long* begins) {
    *begins = wall_clock64();
    while (wall_clock64() - *begins < ticks) {}
}

int main() {
    void* kernels[] = {
        (void*)instance<float, 4, 1, true, Mode::plain>,      (void*)instance<double, 4, 1, true, Mode::plain>,
        (void*)instance<float, 8, 1, true, Mode::plain>,      (void*)instance<float, 4, -1, true, Mode::plain>,
        (void*)instance<float, 4, 1, false, Mode::plain>,     (void*)instance<float, 4, 1, true, Mode::fancy>,
        (void*)instance<Box<Box<const char*>>, 4, 1, true, Mode::plain>,
    };
    constexpr int count = sizeof kernels / sizeof *kernels;
    long long *begins, seen[count], ticks = 5000;
    int kilohertz;
    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    CHECK(hipMalloc(&begins, sizeof seen));
    CHECK(hipGraphCreate(&graph, 0));
    for (int i = 0; i < count; i++) {
        long long* begin = begins + i;
        void* args[] = {&ticks, &begin};
        hipKernelNodeParams params = {.blockDim = 1, .func = kernels[i], .gridDim = 1, .kernelParams = args};
        hipGraphNode_t node;
        CHECK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &params));
    }
    CHECK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    CHECK(hipGraphLaunch(exec, 0));
    CHECK(hipMemcpy(seen, begins, sizeof seen, hipMemcpyDeviceToHost));
    for (long long begin : seen) printf("%.0Lf\n", begin * 1e6L / kilohertz);
}
