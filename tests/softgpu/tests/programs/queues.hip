// Launches, streams, events, graphs and clocks.
#include "check.h"

#include <chrono>
#include <hip/hip_cooperative_groups.h>
#include <hip/hiprtc.h>

CASE(properties) {
    int count;
    hipDeviceProp_t properties;
    OK(hipGetDeviceCount(&count));
    OK(hipGetDeviceProperties(&properties, count - 1));
    printf("%d x %s, wave%d, %d processors\n", count, properties.gcnArchName, properties.warpSize,
           properties.multiProcessorCount);
}

CASE(version) {
    int version;
    OK(hipRuntimeGetVersion(&version));
    printf("HIP %d.%d\n", version / 10'000'000, version / 100'000 % 100);
}

__global__ void positions(int *out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    int index = (z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x;
    out[index] = index;
}

CASE(three_dimensions) {
    int count = 2 * 3 * 4 * 5 * 7 * 3, *out = on_device<int>(count);
    positions<<<dim3(2, 3, 4), dim3(5, 7, 3)>>>(out);
    EXPECT(download(out, count) == counting(count));
}

CASE(more_launches_than_the_ring_holds) {
    int *value = upload(counting(1));
    for (int i = 0; i < 40'000; i++) add<<<1, 1>>>(value, 1);
    EXPECT(download(value, 1)[0] == 40'000);
}

CASE(callbacks_run_in_order) {
    int *value = pinned<int>(1);
    hipStream_t stream = new_stream();
    add<<<1, 1, 0, stream>>>(value, 3);
    OK(hipLaunchHostFunc(stream, [](void *value) { usleep(20'000), *(int *)value *= 10; }, value));
    add<<<1, 1, 0, stream>>>(value, 4);
    finish();
    EXPECT(*value == 34);
}

CASE(graph_across_streams) {
    int *values = upload(counting(64)), *out = pinned<int>(64);
    hipStream_t first = new_stream(), second = new_stream();
    hipEvent_t forked, joined;
    hipGraph_t graph;
    hipGraphExec_t executable;
    OK(hipEventCreate(&forked));
    OK(hipEventCreate(&joined));
    OK(hipStreamBeginCapture(first, hipStreamCaptureModeGlobal));
    OK(hipEventRecord(forked, first));
    OK(hipStreamWaitEvent(second, forked));
    add<<<1, 32, 0, first>>>(values, 1);
    add<<<1, 32, 0, second>>>(values + 32, 1);
    OK(hipEventRecord(joined, second));
    OK(hipStreamWaitEvent(first, joined));
    OK(hipMemcpyAsync(out, values, 256, hipMemcpyDeviceToHost, first));
    OK(hipStreamEndCapture(first, &graph));
    OK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    for (int i = 0; i < 3; i++) OK(hipGraphLaunch(executable, first));
    finish();
    EXPECT(std::vector<int>(out, out + 64) == counting(64, 3));
}

CASE(module_compiled_at_run_time) {
    const char *source = "extern \"C\" __global__ void twice(int *values) { values[threadIdx.x] *= 2; }";
    hiprtcProgram program;
    size_t size;
    EXPECT(!hiprtcCreateProgram(&program, source, "twice.hip", 0, nullptr, nullptr));
    EXPECT(!hiprtcCompileProgram(program, 0, nullptr) && !hiprtcGetCodeSize(program, &size));
    std::vector<char> code(size);
    EXPECT(!hiprtcGetCode(program, code.data()));
    hipModule_t module;
    hipFunction_t twice;
    int *values = upload(counting(3));
    void *parameters[] = {&values};
    OK(hipModuleLoadData(&module, code.data()));
    OK(hipModuleGetFunction(&twice, module, "twice"));
    OK(hipModuleLaunchKernel(twice, 1, 1, 1, 3, 1, 1, 0, nullptr, parameters, nullptr));
    EXPECT(download(values, 3) == std::vector<int>{0, 2, 4});
    OK(hipModuleUnload(module));
}

__global__ void linger(long long ticks, long long *cycles) {
    long long start = wall_clock64();
    cycles[0] = clock64();
    while (wall_clock64() - start < ticks) {}
    for (int i = 1; i < 4; i++) cycles[i] = clock64();
}

// The device's clock, the dispatch timestamps and the host's clock measure the same 30 ms, each around the one before.
CASE(clocks_agree) {
    int kilohertz;
    float milliseconds;
    hipEvent_t start, end;
    long long *cycles = pinned<long long>(4);
    OK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    OK(hipEventCreate(&start));
    OK(hipEventCreate(&end));
    auto before = std::chrono::steady_clock::now();
    OK(hipEventRecord(start));
    linger<<<1, 1>>>(30ll * kilohertz, cycles);
    OK(hipEventRecord(end));
    OK(hipEventSynchronize(end));
    std::chrono::duration<float, std::milli> on_host = std::chrono::steady_clock::now() - before;
    OK(hipEventElapsedTime(&milliseconds, start, end));
    EXPECT(30 <= milliseconds && milliseconds <= on_host.count());
    EXPECT(cycles[0] != cycles[1] || cycles[0] != cycles[3]);
}

__global__ void wait_for(int *flag) {
    while (!__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)) {}
}

CASE(a_spinning_kernel_holds_only_its_queue) {
    int *flag = pinned<int>(1), *value = pinned<int>(1);
    hipStream_t stuck = new_stream(), other = new_stream();
    wait_for<<<1, 1, 0, stuck>>>(flag);
    add<<<1, 1, 0, other>>>(value, 1);
    OK(hipStreamSynchronize(other));
    EXPECT(*value == 1);
    GIVES(hipErrorNotReady, hipStreamQuery(stuck));
    add<<<1, 1, 0, other>>>(flag, 1);
    OK(hipStreamSynchronize(stuck));
}

__global__ void copy_one(const int *from, int *to) { *to = *from; }

// Prints what a consumer on the second stream saw of a producer on the first.
static void hand_over(bool waits) {
    hipStream_t first = new_stream(), second = new_stream();
    int *values = pinned<int>(2);
    hipEvent_t produced;
    OK(hipEventCreate(&produced));
    add<<<1, 1, 0, first>>>(values, 42);
    OK(hipEventRecord(produced, first));
    if (waits) OK(hipStreamWaitEvent(second, produced));
    copy_one<<<1, 1, 0, second>>>(values, values + 1);
    finish();
    printf("%d\n", values[1]);
}

CASE(with_a_wait) { hand_over(true); }

CASE(without_a_wait) { hand_over(false); }

__global__ void rotate(int *values, int rounds) {
    auto grid = cooperative_groups::this_grid();
    for (int round = 0; round < rounds; round++) {
        int next = values[(grid.thread_rank() + blockDim.x) % grid.size()];
        grid.sync();
        values[grid.thread_rank()] = next;
        grid.sync();
    }
}

CASE(cooperative_launch) {
    int blocks = 40, threads = 64, count = blocks * threads, rounds = 3, *values = upload(counting(count));
    void *parameters[] = {&values, &rounds};
    OK(hipLaunchCooperativeKernel((void *)rotate, blocks, threads, parameters, 0, nullptr));
    std::vector<int> rotated = download(values, count);
    for (int i = 0; i < count; i++) EXPECT(rotated[i] == (i + rounds * threads) % count);
}

__global__ void greet(const char *name) {
    if (threadIdx.x == 33) printf("hello %s from thread %d: %.2f\n", name, threadIdx.x, 0.25 * threadIdx.x);
}

CASE(device_printf) {
    greet<<<1, 64>>>(upload(std::vector<char>{'G', 'P', 'U', 0}));
    finish();
}

__global__ void use_heap(int *sum) {
    int *mine = (int *)malloc(sizeof(int));
    *(volatile int *)mine = threadIdx.x;
    atomicAdd(sum, *(volatile int *)mine);
    free(mine);
}

CASE(device_malloc) {
    int *sum = upload(counting(1));
    use_heap<<<1, 40>>>(sum);
    EXPECT(download(sum, 1)[0] == 39 * 40 / 2);
}

CASE(stream_waits_for_a_value) {
    int *values = pinned<int>(2);
    hipStream_t waiting = new_stream(), writing = new_stream();
    OK(hipStreamWaitValue32(waiting, values, 5, hipStreamWaitValueEq));
    copy_one<<<1, 1, 0, waiting>>>(values, values + 1);
    OK(hipStreamWriteValue32(writing, values, 5, 0));
    finish();
    EXPECT(values[1] == 5);
}
