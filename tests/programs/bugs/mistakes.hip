// One mistake for each argument, and beside some the correct program that looks most like it.
#include <dlfcn.h>
#include <signal.h>

#include <map>
#include <string>
#include <thread>

#include "../common.h"

// Large enough for a block of its own, which a free unmaps.
constexpr int LARGE = 1 << 20;

struct __attribute__((packed)) Job {
    char tag;
    int *out, *unused;
};

__device__ int table[N];

__global__ void run_job(Job job) { job.out[threadIdx.x] = job.tag; }
__global__ void look_at(const int* unused) {}
__global__ void clear_range(int* begin, int* end) {
    if (begin + threadIdx.x < end) begin[threadIdx.x] = table[threadIdx.x];
}
__global__ void write_at(int* out, long index) { out[index] = 1; }
__global__ void give_up() { __builtin_trap(); }
__global__ void wait_for(volatile int* flag) {
    while (!*flag) __builtin_amdgcn_s_sleep(100);
}
__global__ void scale_and_add(float* out, float value, float beta) { out[threadIdx.x] = value + beta * out[threadIdx.x]; }
__global__ void square(float* out, const float* in) { out[threadIdx.x] = in[threadIdx.x] * in[threadIdx.x]; }
__global__ void copy_late(int* out, volatile int* in, long long patience) {
    for (long long start = wall_clock64(); !*in && wall_clock64() - start < patience;) __builtin_amdgcn_s_sleep(100);
    *out = *in;
}

int status_of(hipError_t status) { return status != hipSuccess; }

int* freed_ints(int count = N) {
    int* device = device_ints(count);
    CHECK(hipFree(device));  // the free of freed_ints
    return device;
}

void be_killed_soon() {
    signal(SIGALRM, [](int) { raise(SIGKILL); });
    alarm(1);
}

hipStream_t stuck_stream() {
    hipStream_t stream = new_stream();
    int* flag = pinned_ints(1);
    *flag = 0;
    wait_for<<<1, 1, 0, stream>>>(flag);
    return stream;
}

void follow(hipStream_t later, hipStream_t earlier) {
    hipEvent_t event = new_event();
    CHECK(hipEventRecord(event, earlier));
    CHECK(hipStreamWaitEvent(later, event));
}

int graph_of_released_memory(bool is_reused, bool is_updated) {
    hipStream_t stream = new_stream();
    int *data = upload(1), *scratch = device_ints();
    auto work = [&] { mix<<<1, N, 0, stream>>>(scratch, data, 1); };
    hipGraphExec_t exec = instantiate(capture(stream, work));
    CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipFree(scratch));
    if (is_reused) scratch = device_ints();
    hipGraphNode_t node;
    hipGraphExecUpdateResult result;
    if (is_updated) CHECK(hipGraphExecUpdate(exec, capture(stream, work), &node, &result));
    return hipGraphLaunch(exec, stream) || hipStreamSynchronize(stream);
}

int memset_beside_a_kernel(bool is_ordered) {
    hipStream_t own = new_stream(), other = new_stream();
    int *data = upload(1), *sums = device_ints();
    CHECK(hipMemsetAsync(sums, 0, BYTES, other));
    if (is_ordered) follow(own, other);
    mix<<<1, N, 0, own>>>(data, sums, 1);
    return status_of(hipDeviceSynchronize());
}

int copies_in_two_streams(unsigned flags, int offset) {
    hipStream_t stream = new_stream(flags);
    int *from = upload(1), *pool = device_ints(2 * N), *to = device_ints();
    CHECK(hipMemcpyAsync(pool, from, BYTES, hipMemcpyDeviceToDevice, stream));
    CHECK(hipMemcpyAsync(to, pool + offset, BYTES, hipMemcpyDeviceToDevice, nullptr));
    return status_of(hipDeviceSynchronize());
}

// As JAX does, it learns from a host function that the first copy is done.
int copies_with_a_host_function_between() {
    static bool is_done;
    hipStream_t first = new_stream(), second = new_stream();
    int *from = upload(1), *between = device_ints();
    CHECK(hipMemcpyAsync(between, from, BYTES, hipMemcpyDeviceToDevice, first));
    CHECK(hipLaunchHostFunc(first, [](void*) { __atomic_store_n(&is_done, true, __ATOMIC_RELEASE); }, nullptr));
    while (!__atomic_load_n(&is_done, __ATOMIC_ACQUIRE)) usleep(1000);
    CHECK(hipMemcpyAsync(from, between, BYTES, hipMemcpyDeviceToDevice, second));
    return status_of(hipDeviceSynchronize());
}

int graph_of_memset_and_copy(size_t edges) {
    int *data = upload(1), *copy = device_ints();
    hipGraph_t graph;
    hipGraphNode_t clear, read;
    hipMemsetParams params = {.dst = data, .elementSize = 4, .height = 1, .value = 0, .width = N};
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipGraphAddMemsetNode(&clear, graph, nullptr, 0, &params));
    CHECK(hipGraphAddMemcpyNode1D(&read, graph, &clear, edges, copy, data, BYTES, hipMemcpyDeviceToDevice));
    CHECK(hipGraphLaunch(instantiate(graph), nullptr));
    return status_of(hipDeviceSynchronize());
}

// The kernel is added first, so it sees the memset only if the two run side by side.
int graph_that_depends_on_overlap() {
    int *in = device_ints(), *out = upload(1), kilohertz;
    CHECK(hipMemset(in, 0, BYTES));
    CHECK(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, 0));
    long long patience = 2000LL * kilohertz;
    void* args[] = {&out, &in, &patience};
    hipKernelNodeParams kernel = {.blockDim = 1, .func = (void*)copy_late, .gridDim = 1, .kernelParams = args};
    hipMemsetParams memset = {.dst = in, .elementSize = 4, .height = 1, .value = 7, .width = N};
    hipGraph_t graph;
    hipGraphNode_t node;
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &kernel));
    CHECK(hipGraphAddMemsetNode(&node, graph, nullptr, 0, &memset));
    CHECK(hipGraphLaunch(instantiate(graph), nullptr));
    show("out", out);
    return 0;
}

int launch_after_an_ignored_error(bool is_cleared) {
    int* data = upload(1);
    (void)hipSetDevice(99);  // the ignored error
    if (is_cleared) (void)hipGetLastError();
    mix<<<1, N>>>(data, data, 1);
    return status_of(hipGetLastError());
}

// `library` is a shared object that allocates when it is first used.
int capture_beside(const char* library) {
    auto first_use = (int (*)())dlsym(dlopen(library, RTLD_NOW), "first_use");
    hipStream_t stream = new_stream();
    int* data = upload(1);
    hipGraph_t graph;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    mix<<<1, N, 0, stream>>>(data, data, 1);
    std::thread(first_use).join();
    return status_of(hipStreamEndCapture(stream, &graph));
}

const char* argument;

const std::map<std::string, int (*)()> CASES = {
    {"overrun", [] {
         int *small = upload(1), *large = device_ints(LARGE);
         show("small", small);
         mix<<<1, N>>>(small, small, 1);
         write_at<<<1, 1>>>(large, LARGE + 3);  // the overrun
         return status_of(hipDeviceSynchronize());
     }},
    {"null", [] {
         write_at<<<1, 1>>>(nullptr, 3);
         return status_of(hipDeviceSynchronize());
     }},
    {"trap", [] {
         give_up<<<1, 1>>>();
         return status_of(hipDeviceSynchronize());
     }},
    {"kernel-after-free", [] {
         look_at<<<1, 1>>>(freed_ints() + 4);  // the use after free
         return status_of(hipDeviceSynchronize());
     }},
    {"struct-after-free", [] {
         upload(1);
         run_job<<<1, N>>>(Job{1, freed_ints(LARGE), nullptr});
         return status_of(hipDeviceSynchronize());
     }},
    {"dead-pointer-in-struct", [] {
         int* out = device_ints();
         run_job<<<1, N>>>(Job{1, out, freed_ints()});
         return status_of(hipDeviceSynchronize());
     }},
    {"end-pointer", [] {
         int* data = device_ints(1024);
         printf("%s\n", freed_ints(1024) == data + 1024 ? "adjacent" : "apart");
         clear_range<<<1, N>>>(data, data + 1024);
         return status_of(hipDeviceSynchronize());
     }},
    {"memset-after-free", [] { return status_of(hipMemset(freed_ints(), 0, BYTES)); }},
    {"copy-after-free", [] {
         int host[N] = {};
         return status_of(hipMemcpy(freed_ints(), host, BYTES, hipMemcpyHostToDevice));
     }},
    {"kernel-after-async-free", [] {
         hipStream_t stream = new_stream();
         int* data;
         CHECK(hipMallocAsync(&data, BYTES, stream));
         CHECK(hipFreeAsync(data, stream));
         look_at<<<1, 1, 0, stream>>>(data);
         return status_of(hipStreamSynchronize(stream));
     }},
    {"graph-after-free", [] { return graph_of_released_memory(false, false); }},
    {"graph-after-reuse", [] { return graph_of_released_memory(true, false); }},
    {"graph-updated", [] { return graph_of_released_memory(true, true); }},
    {"double-free", [] { return status_of(hipFree(freed_ints())); }},
    {"destroyed-stream", [] {
         hipStream_t stream = new_stream();
         CHECK(hipStreamDestroy(stream));
         return status_of(hipStreamSynchronize(stream));
     }},
    {"launch-in-destroyed-stream", [] {
         hipStream_t stream = new_stream();
         CHECK(hipStreamDestroy(stream));
         look_at<<<1, 1, 0, stream>>>(nullptr);
         return status_of(hipGetLastError());
     }},
    {"event-destroyed-twice", [] {
         hipEvent_t event = new_event();
         CHECK(hipEventDestroy(event));
         return status_of(hipEventDestroy(event));
     }},
    {"copy-too-long", [] {
         int host[N] = {};
         return status_of(hipMemcpy(device_ints() + 8, host, BYTES, hipMemcpyHostToDevice));
     }},
    {"variable-too-short", [] {
         int host[N] = {};
         return status_of(hipMemcpyToSymbol(table, host, BYTES, 4));
     }},
    {"leak", [] {
         for (int i = 0; i < 3; i++) device_ints(), freed_ints(), new_event();
         return 0;
     }},
    {"capture-beside-a-library", [] { return capture_beside(argument); }},
    {"wait-in-capture", [] {
         hipStream_t stream = new_stream();
         CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
         return status_of(hipStreamSynchronize(stream));
     }},
    {"unjoined-capture", [] {
         hipStream_t stream = new_stream(), side = new_stream();
         int* data = upload(1);
         hipGraph_t graph;
         CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
         mix<<<1, N, 0, stream>>>(data, data, 1);
         follow(side, stream);
         look_at<<<1, 1, 0, side>>>(data);
         return status_of(hipStreamEndCapture(stream, &graph));
     }},
    {"stale-error", [] { return launch_after_an_ignored_error(false); }},
    {"cleared-error", [] { return launch_after_an_ignored_error(true); }},
    {"memset-in-wrong-stream", [] { return memset_beside_a_kernel(false); }},
    {"memset-with-event", [] { return memset_beside_a_kernel(true); }},
    {"copies-race", [] { return copies_in_two_streams(hipStreamNonBlocking, N - 1); }},
    {"copies-side-by-side", [] { return copies_in_two_streams(hipStreamNonBlocking, N); }},
    {"copies-in-blocking-streams", [] { return copies_in_two_streams(hipStreamDefault, 0); }},
    {"copies-with-a-host-function-between", copies_with_a_host_function_between},
    {"graph-lacks-edge", [] { return graph_of_memset_and_copy(0); }},
    {"graph-has-edge", [] { return graph_of_memset_and_copy(1); }},
    {"graph-needs-overlap", graph_that_depends_on_overlap},
    {"beta-is-zero", [] {
         float *sums = (float*)device_ints(), *squares = (float*)upload(0);
         scale_and_add<<<1, N>>>(sums, 3, 0);
         square<<<1, N>>>(squares, sums);
         float host[N];
         CHECK(hipMemcpy(host, squares, BYTES, hipMemcpyDeviceToHost));
         for (float square : host)
             if (square != 9) return 77;
         return 0;
     }},
    {"endless-kernel", [] {
         hipStream_t stream = stuck_stream();
         be_killed_soon();
         return status_of(hipStreamSynchronize(stream));
     }},
    {"deadlock", [] {
         hipStream_t stream = stuck_stream(), second = new_stream();
         follow(second, stream);
         hipEvent_t event = new_event();
         CHECK(hipEventRecord(event, second));
         std::thread([=] { (void)hipStreamSynchronize(stream); }).detach();
         return status_of(hipEventSynchronize(event));
     }},
    {"endless-polling", [] {
         hipStream_t stream = stuck_stream();
         be_killed_soon();
         while (hipStreamQuery(stream) == hipErrorNotReady) usleep(5000);
         return 0;
     }},
    {"out-of-memory", [] {
         void* huge;
         device_ints(LARGE), device_ints(LARGE);
         return status_of(hipMalloc(&huge, size_t(1) << 42));
     }},
    {"smaller-retry", [] {
         void* memory;
         return hipMalloc(&memory, size_t(1) << 42) ? status_of(hipMalloc(&memory, BYTES)) : 0;
     }},
};

int main(int, char** argv) {
    argument = argv[2];
    return CASES.at(argv[1])();
}
