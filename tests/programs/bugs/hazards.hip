// Mistakes in sharing memory, in launching, and in a process's life. The first argument names one, and a second, `fixed`,
// makes it the correct program that looks most like it.
#include <signal.h>
#include <sys/wait.h>

#include <atomic>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "../common.h"

bool fixed;

struct View {
    long count;
    int *in, *out;
};

__global__ void produce(int* out, int value) { out[threadIdx.x] = value; }
// Neither of these says in its signature which way the data goes.
extern "C" __global__ void consume(int* in, int* out) { out[threadIdx.x] = in[threadIdx.x] + 1; }
__global__ void consume_view(View view) {
    if (threadIdx.x < view.count) view.out[threadIdx.x] = view.in[threadIdx.x] + 1;
}
__global__ void cast_away(const int* out) { const_cast<int*>(out)[threadIdx.x] = 7; }
__global__ void produce_part(int* all, int first) { all[first + threadIdx.x] += 1; }
__global__ void count(int* total) { atomicAdd(total, 1); }
__global__ void take_one(const int* value, int* out) { out[threadIdx.x] = *value; }
__global__ void wait_for(volatile int* flag) {
    while (!*flag) __builtin_amdgcn_s_sleep(100);
}
__global__ void raise_flag(volatile int* flag) { *flag = 1; }
__global__ void write_at(int* out, long index) { out[index] = 1; }
__global__ void write_row(float* out, int row, int width) { out[row * width] = 1; }
__global__ void write_before(char* out, unsigned index) { out[index - 1] = 1; }
__global__ void __launch_bounds__(128) bounded(int* out) { *out = 1; }

int finish() { return hipDeviceSynchronize() != hipSuccess; }

// Queues one piece of work in each of two streams. Fixed, an event orders them.
template <class First, class Second>
int in_two_streams(First first, Second second) {
    hipStream_t streams[] = {new_stream(), new_stream()};
    hipEvent_t done = new_event();
    first(streams[0]);
    CHECK(hipEventRecord(done, streams[0]));
    if (fixed) CHECK(hipStreamWaitEvent(streams[1], done));
    second(streams[1]);
    return finish();
}

template <class Work>
hipGraphExec_t captured(hipStream_t stream, Work work, hipStream_t beside = nullptr) {
    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    work();
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    if (beside) CHECK(hipStreamSynchronize(beside));
    return exec;
}

// Queues work that reads a pinned buffer twice, with other contents. Fixed, it waits in between.
template <class Work>
int refilled(int ints, Work work) {
    hipStream_t stream = new_stream();
    int *pinned = pinned_ints(ints), *device = device_ints(ints);
    for (int round = 0; round < 2; round++) {
        fill(pinned, round, ints);
        work(pinned, device, stream);
        if (fixed) CHECK(hipStreamSynchronize(stream));
    }
    return finish();
}

void send(int* device, const int* host, hipStream_t stream, size_t bytes = BYTES) {
    CHECK(hipMemcpyAsync(device, host, bytes, hipMemcpyHostToDevice, stream));  // the upload
}

void fetch(int* host, const int* device, hipStream_t stream, size_t bytes = BYTES) {
    CHECK(hipMemcpyAsync(host, device, bytes, hipMemcpyDeviceToHost, stream));
}

__attribute__((noinline)) void send_a_local(int* device, int* lasting, hipStream_t stream) {
    int local[N];
    int* host = fixed ? lasting : local;
    fill(host, 1);
    send(device, host, stream);
    asm volatile("" : : "r"(local) : "memory");
}

// Its frame covers the one that is gone.
__attribute__((noinline)) void launch_from_deep(hipGraphExec_t exec, hipStream_t stream) {
    char room[8192] = {};
    asm volatile("" : : "r"(room) : "memory");
    CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
}

int checked_launch() { return hipGetLastError() != hipSuccess || finish(); }

void churn(std::atomic<int>* rounds, std::atomic<bool>* stop) {
    for (void* memory; !*stop; ++*rounds)
        if (!hipMalloc(&memory, BYTES)) (void)hipFree(memory);
}

// Its destructor lets the thread run for a while during the exit. Fixed, it then joins it.
struct Worker {
    std::atomic<int> rounds{0};
    std::atomic<bool> stop{false};
    std::thread thread{churn, &rounds, &stop};
    ~Worker() {
        for (int seen = rounds; rounds < seen + 3;) usleep(100);
        stop = fixed;
        fixed ? thread.join() : thread.detach();
    }
};

const std::map<std::string, int (*)()> CASES = {
    {"two-writers", [] {
         int* work = device_ints();
         auto write = [=](hipStream_t stream) { produce<<<1, N, 0, stream>>>(work, 1); };  // the writer
         return in_two_streams(write, write);
     }},
    {"reader-of-a-c-name", [] {
         int *data = device_ints(), *out = device_ints();
         return in_two_streams([=](hipStream_t stream) { produce<<<1, N, 0, stream>>>(data, 1); },
                               [=](hipStream_t stream) { consume<<<1, N, 0, stream>>>(data, out); });
     }},
    {"pointers-in-a-struct", [] {
         int *data = upload(1), *middle = device_ints(), *out = device_ints();
         return in_two_streams([=](hipStream_t stream) { consume_view<<<1, N, 0, stream>>>({N, data, middle}); },
                               [=](hipStream_t stream) { consume_view<<<1, N, 0, stream>>>({N, middle, out}); });
     }},
    {"const-cast-away", [] {
         int *data = device_ints(), *host = pinned_ints();
         return in_two_streams([=](hipStream_t stream) { cast_away<<<1, N, 0, stream>>>(data); },
                               [=](hipStream_t stream) { fetch(host, data, stream); });
     }},
    {"writer-after-a-copy", [] {
         int *data = upload(1), *host = pinned_ints();
         return in_two_streams([=](hipStream_t stream) { fetch(host, data, stream); },
                               [=](hipStream_t stream) { produce<<<1, N, 0, stream>>>(data, 1); });
     }},
    {"writer-long-before", [] {
         int* pool = device_ints(200 * N);
         auto many = [=](hipStream_t stream) {
             for (int part = 0; part < 200; part++) produce<<<1, N, 0, stream>>>(pool + part * N, 1);
         };
         return in_two_streams(many, [=](hipStream_t stream) { produce<<<1, N, 0, stream>>>(pool, 2); });
     }},
    {"same-offset", [] {
         int* all = device_ints(3 * N);
         hipStream_t streams[] = {new_stream(), new_stream()};
         for (int part : {0, 1}) produce_part<<<1, N, 0, streams[part]>>>(all, fixed ? part * N : N);
         return finish();
     }},
    {"branches-of-a-graph", [] {
         int* work = device_ints(2 * N);
         hipStream_t main = new_stream(), side = new_stream();
         hipEvent_t fork = new_event(), join = new_event();
         CHECK(hipGraphLaunch(captured(main, [=] {
             CHECK(hipEventRecord(fork, main));
             CHECK(hipStreamWaitEvent(side, fork));
             produce<<<1, N, 0, main>>>(work, 1);
             produce<<<1, N, 0, side>>>(work + fixed * N, 2);
             CHECK(hipEventRecord(join, side));
             CHECK(hipStreamWaitEvent(main, join));
         }), main));
         return finish();
     }},
    {"sound-sharing", [] {
         int *weights = upload(1), *total = upload(0), *all = device_ints(2 * N), *host = pinned_ints(2 * N);
         fill(host, 1, 2 * N);
         for (int part : {0, 1}) {
             hipStream_t stream = new_stream();
             consume<<<1, N, 0, stream>>>(weights, device_ints());
             count<<<1, N, 0, stream>>>(total);
             send(all + part * N, host + part * N, stream);
             produce_part<<<1, N, 0, stream>>>(all, part * N);
             fetch(host + part * N, all + part * N, stream);
         }
         return finish();
     }},
    {"polled-between-streams", [] {
         int *work = device_ints(), *flag = pinned_ints(1);
         hipStream_t first = new_stream(), second = new_stream();
         *flag = 0;
         produce<<<1, N, 0, first>>>(work, 1);
         raise_flag<<<1, 1, 0, first>>>(flag);
         while (!*(volatile int*)flag) usleep(100);
         produce<<<1, N, 0, second>>>(work, 2);
         return finish();
     }},
    {"staging-refilled", [] { return refilled(N, [](int* host, int* device, hipStream_t stream) { send(device, host, stream); }); }},
    {"large-staging-refilled", [] {
         return refilled(1 << 18, [](int* host, int* device, hipStream_t stream) { send(device, host, stream, 1 << 20); });
     }},
    {"staging-of-a-graph", [] {
         return refilled(N, [](int* host, int* device, hipStream_t stream) {
             static hipGraphExec_t exec = captured(stream, [=] { send(device, host, stream); });
             CHECK(hipGraphLaunch(exec, stream));
         });
     }},
    {"input-of-a-kernel", [] {
         return refilled(N, [](int* host, int* device, hipStream_t stream) { consume<<<1, N, 0, stream>>>(host, device); });
     }},
    {"input-of-a-node", [] {
         return refilled(N, [](int* host, int* device, hipStream_t stream) {
             static hipGraphExec_t exec = captured(stream, [=] { consume<<<1, N, 0, stream>>>(host, device); });
             CHECK(hipGraphLaunch(exec, stream));
         });
     }},
    {"cleared-before-the-wait", [] {
         hipStream_t stream = new_stream();
         int* host = pinned_ints();
         fill(host, 1);
         send(device_ints(), host, stream);
         if (fixed) CHECK(hipStreamSynchronize(stream));
         host[N / 2] = 0;
         return finish();
     }},
    // A kernel changes a copy's source after it, and is launched while another thread waits for the copy.
    {"written-during-a-wait", [] {
         hipStream_t first = new_stream(), second = new_stream();
         hipEvent_t copied = new_event();
         int *host = pinned_ints(), *device = device_ints(), *flag = device_ints();
         fill(host, 1);
         CHECK(hipMemset(flag, 0, BYTES));
         CHECK(hipDeviceSynchronize());
         CHECK(hipMemcpyAsync(device, host, BYTES, hipMemcpyHostToDevice, first));
         CHECK(hipEventRecord(copied, first));
         CHECK(hipStreamWaitEvent(second, copied));
         wait_for<<<1, 1, 0, first>>>(flag);
         std::thread waiter([&] { CHECK(hipStreamSynchronize(first)); });
         usleep(100000);
         produce<<<1, N, 0, second>>>(host, 2);
         raise_flag<<<1, 1, 0, second>>>(flag);
         waiter.join();
         return finish();
     }},
    {"sound-host-memory", [] {
         hipStream_t stream = new_stream();
         int *slots = pinned_ints(), *both_ways = pinned_ints(), *late = pinned_ints(), *device = device_ints();
         fill(slots, 0), fill(both_ways, 1), fill(late, 2);
         for (int slot = 0; slot < 4; slot++) {
             slots[slot] = -1;
             take_one<<<1, N, 0, stream>>>(slots + slot, device);
         }
         send(device, both_ways, stream);
         cast_away<<<1, N, 0, stream>>>(both_ways);
         CHECK(hipStreamSynchronize(stream));
         CHECK(hipLaunchHostFunc(stream, [](void* late) { usleep(20000), fill((int*)late, 3); }, late));
         send(device, late, stream);
         CHECK(hipStreamSynchronize(stream));
         int* flag = pinned_ints(1);
         *flag = 0;
         wait_for<<<1, 1, 0, stream>>>(flag);
         send(device, late, stream);
         fill(late, 4);
         *(volatile int*)flag = 1;
         return finish();
     }},
    {"read-back-overwritten", [] { return refilled(N, [](int* host, int* device, hipStream_t stream) { fetch(host, device, stream); }); }},
    {"frame-gone", [] {
         hipStream_t stream = new_stream();
         int *device = device_ints(), lasting[N];
         CHECK(hipGraphLaunch(captured(stream, [&] { send_a_local(device, lasting, stream); }), stream));
         return finish();
     }},
    {"frame-covered", [] {
         hipStream_t stream = new_stream();
         int *device = device_ints(), lasting[N];
         hipGraphExec_t exec = captured(stream, [&] { send_a_local(device, lasting, stream); });
         fill(lasting, 2);
         launch_from_deep(exec, stream);
         return finish();
     }},
    {"vector-as-argument", [] {
         std::vector<int> host(N);
         int* out = device_ints();
         produce<<<1, N>>>(out, 1);
         mix<<<1, N>>>(out, fixed ? out : host.data(), 1);  // the host's pointer
         return finish();
     }},
    {"stack-in-a-struct", [] {
         int host[N], *in = upload(1);
         consume_view<<<1, N>>>({N, in, fixed ? in : host});
         return finish();
     }},
    {"block-too-large", [] {
         produce<<<1, fixed ? dim3(N) : dim3(64, 32)>>>(device_ints(), 1);  // the refused launch
         return checked_launch();
     }},
    {"grid-too-large", [] {
         write_at<<<dim3(1, fixed ? 1 : 1 << 26), dim3(1, 64)>>>(device_ints(), 0);
         return checked_launch();
     }},
    {"empty-grid", [] {
         produce<<<(N + fixed * 255) / 256, N>>>(device_ints(), 1);
         return checked_launch();
     }},
    {"beyond-launch-bounds", [] {
         bounded<<<1, fixed ? 128 : 256>>>(device_ints());
         return checked_launch();
     }},
    {"too-much-shared-memory", [] {
         produce<<<1, N, fixed ? 1024 : 256 << 10>>>(device_ints(), 1);
         return checked_launch();
     }},
    {"too-many-to-cooperate", [] {
         int* out = device_ints();
         void* arguments[] = {&out};
         (void)hipLaunchCooperativeKernel((void*)bounded, fixed ? 2 : 1 << 20, 128, arguments, 0, nullptr);
         return checked_launch();
     }},
    {"refusal-unseen", [] {
         int *out = upload(0), first;
         bounded<<<1, fixed ? 1 : 2048>>>(out);
         CHECK(hipMemcpy(&first, out, sizeof first, hipMemcpyDeviceToHost));
         return int(first != 1);
     }},
    {"tries-smaller-blocks", [] {
         int *out = device_ints(), threads = 4096;
         do bounded<<<1, threads /= 2>>>(out);
         while (hipGetLastError());
         return finish();
     }},
    {"stream-of-another-device", [] {
         hipStream_t stream = new_stream();
         int* out = device_ints();
         CHECK(hipSetDevice(!fixed));
         produce<<<1, N, 0, stream>>>(out, 1);
         return checked_launch();
     }},
    {"event-of-another-device", [] {
         hipEvent_t event = new_event();
         CHECK(hipSetDevice(!fixed));
         return int(hipEventRecord(event, new_stream()) != hipSuccess);
     }},
    {"step-outside-the-capture", [] {
         int *first = device_ints(), *second = device_ints(), *weights = upload(1), *prepared = device_ints();
         hipStream_t stream = new_stream(), other = new_stream();
         CHECK(hipGraphLaunch(captured(stream, [=] {
             consume<<<1, N, 0, stream>>>(weights, first);
             // Set-up that depends on nothing in the graph is sound.
             consume<<<1, N, 0, other>>>(weights, prepared);
             mix<<<1, N, 0, fixed ? stream : other>>>(second, first, 1);
             consume<<<1, N, 0, stream>>>(second, first);
             consume<<<1, N, 0, stream>>>(prepared, second);
         }, other), stream));
         return finish();
     }},
    {"index-wraps", [] {
         float* out;
         CHECK(hipMalloc(&out, (size_t(8) << 30) + (4 << 20)));
         write_row<<<1, 1>>>(out, fixed ? 1 : (1 << 15) + 1, 1 << 16);
         return finish();
     }},
    {"negative-as-unsigned", [] {
         write_before<<<1, 1>>>((char*)device_ints(), fixed);
         return finish();
     }},
    {"null-among-several", [] {
         hipStream_t stream = new_stream();
         int *flag = pinned_ints(1), *out = device_ints();
         *flag = 0;
         wait_for<<<1, 1, 0, stream>>>(flag);
         mix<<<1, N, 0, stream>>>(out, out, 1);
         consume<<<1, N, 0, stream>>>(out, fixed ? out : nullptr);
         *(volatile int*)flag = 1;
         return finish();
     }},
    {"fork-after-start", [] {
         if (!fixed) upload(1);
         if (!fork()) alarm(fixed ? 0 : 1), show("child", upload(2)), _exit(0);
         int status;
         wait(&status);
         return int(status != 0);
     }},
    {"thread-outlives-main", [] {
         upload(1);
         static Worker& worker = *new Worker;
         while (!worker.rounds) usleep(100);
         return atexit([] { worker.~Worker(); });
     }},
    {"crash-in-a-call", [] {
         int count;
         upload(1);
         return int(hipGetDeviceCount(fixed ? &count : (int*)16));
     }},
    {"behind-a-wait", [] {
         hipStream_t stream = new_stream(), other = new_stream();
         hipEvent_t event = new_event();
         int* flag = pinned_ints(1);
         *flag = 0;
         CHECK(hipMemsetAsync(device_ints(), 0, BYTES, other));
         CHECK(hipStreamSynchronize(other));
         wait_for<<<1, 1, 0, stream>>>(flag);
         std::thread([=] {
             usleep(500000);
             signal(SIGALRM, [](int) { raise(SIGKILL); });
             if (!fixed) {
                 alarm(1);
                 CHECK(hipEventRecord(event, other));
                 CHECK(hipStreamWaitEvent(stream, event));
                 CHECK(hipEventRecord(event, stream));
             }
             *(volatile int*)flag = 1;
         }).detach();
         return int(hipStreamSynchronize(stream));
     }},
};

int main(int count, char** words) {
    fixed = count > 2;
    return CASES.at(words[1])();
}
