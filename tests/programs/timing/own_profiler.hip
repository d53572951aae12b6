// A program that is its own profiler, as PyTorch is. Prints what HIP told it, without the times.
// "early" registers before HIP starts, "calls" gives each call an id, and "one-id" gives them all the same.
#include <hip/hip_runtime.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>

// hip_api_data_t, which the tracer's part of this struct follows.
#include <hip/amd_detail/hip_prof_str.h>

extern "C" void hipRegisterTracerCallback(int (*)(int domain, uint32_t op, void* data));

struct Call { hip_api_data_t data; uint64_t time, own; void *on_enter, *on_exit; };
struct Record { uint32_t domain, command, op; uint64_t id, begin, end; };

std::string mode;
std::atomic<bool> wants_kernels;
std::atomic<uint64_t> calls;
std::mutex lock;
std::multiset<std::string> reports;

int profile(int domain, uint32_t op, void* data) {
    if (domain == 3) {
        calls++;
        if (mode != "calls" && mode != "one-id") return -1;
        auto call = static_cast<Call*>(data);
        call->data.correlation_id = mode == "calls" ? calls.load() : 7;
        call->on_enter = call->on_exit = nullptr;
        return 0;
    }
    if (!data) return op == 0 && wants_kernels ? 0 : -1;
    if (data == reinterpret_cast<void*>(1) || op == 2) return 0;
    auto record = static_cast<Record*>(data);
    std::lock_guard guard(lock);
    reports.insert("op " + std::to_string(op) + " id " + std::to_string(record->id));
    return 0;
}

__global__ void count(int* total) { ++*total; }

int main(int, char** argv) {
    mode = argv[1];
    if (mode == "early") hipRegisterTracerCallback(profile);
    int* total;
    (void)hipMalloc(&total, sizeof *total);
    count<<<1, 1>>>(total);
    (void)hipDeviceSynchronize();
    if (mode != "early") hipRegisterTracerCallback(profile);

    count<<<1, 1>>>(total);
    wants_kernels = true;
    (void)hipMemsetAsync(total, 0, sizeof *total);
    for (int i = 0; i < 3; i++) count<<<1, 1>>>(total);
    (void)hipDeviceSynchronize();

    hipRegisterTracerCallback(nullptr);
    count<<<1, 1>>>(total);
    (void)hipDeviceSynchronize();
    std::lock_guard guard(lock);
    for (auto& report : reports) puts(report.c_str());
    printf("%lu calls\n", calls.load());
}
