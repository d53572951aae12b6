// orders CASE... [fixed]
// Each of the first cases has a race, unless it is `fixed`. The others are correct, and invite a false alarm.
#include <functional>
#include <map>
#include <string>
#include <thread>

#include "../common.h"

bool is_fixed;

__global__ void produce(int* out, int salt) { out[threadIdx.x] = salt + threadIdx.x; }
__global__ void consume(int* out, const int* in) { out[threadIdx.x] = in[threadIdx.x] + 1; }
__global__ void gather(int* out, const int* in, const long* at) { out[threadIdx.x] = in[*at]; }
__global__ void point(long* at) { *at = 3; }
__global__ void raise_flag(volatile int* flag) { __threadfence_system(), *flag = 1; }
__global__ void await_flag(const volatile int* flag) { while (!*flag) {} }
__global__ void raise_through(int** flag) { __threadfence_system(), *(volatile int*)*flag = 1; }
__global__ void accumulate(float* sum, float term) { atomicAdd(sum + threadIdx.x, term * (threadIdx.x + 1)); }
__global__ void stamp(int* out) { out[threadIdx.x] = wall_clock64(); }

void order(hipStream_t first, hipStream_t second) {
    hipEvent_t event = new_event();
    CHECK(hipEventRecord(event, first));
    CHECK(hipStreamWaitEvent(second, event, 0));
}

// The recording takes the order of the calls, as most runs of a program with a race do.
void dawdle() { usleep(20000); }

void finish(const int* result) {
    CHECK(hipDeviceSynchronize());
    show("result", result);
}

// Among much other work, on more streams than HIP has hardware queues.
void streams() {
    hipStream_t all[6];
    int *shared = upload(1), *out = upload(2), *own[6];
    for (int i = 0; i < 6; i++) all[i] = new_stream(), own[i] = upload(i);
    for (int step = 0; step < 8; step++) {
        for (int i = 0; i < 6; i++) mix<<<1, N, 0, all[i]>>>(own[i], own[i], step);
        if (step == 2) produce<<<1, N, 0, all[0]>>>(shared, 7), dawdle();
        if (step == 4 && is_fixed) order(all[0], all[4]);
        if (step == 5) consume<<<1, N, 0, all[4]>>>(out, shared);
    }
    finish(out);
}

// Either stream's work gives the right result as long as it is not mixed with the other's.
void workspace() {
    int *space = device_ints(2 * N), *outs[] = {upload(1), upload(2)};
    for (int i = 0; i < 2; i++) {
        hipStream_t stream = new_stream();
        produce<<<1, N, 0, stream>>>(space + N * i * is_fixed, 100 * i);
        consume<<<1, N, 0, stream>>>(outs[i], space + N * i * is_fixed);
        dawdle();
    }
    finish(outs[0]);
}

void branches() {
    hipStream_t trunk = new_stream(), side = new_stream();
    int *shared = upload(1), *out = upload(2), *other = upload(3);
    hipGraphExec_t exec = instantiate(capture(trunk, [&] {
        mix<<<1, N, 0, trunk>>>(other, other, 1);
        order(trunk, side);
        produce<<<1, N, 0, side>>>(shared, 7);
        mix<<<1, N, 0, trunk>>>(other, other, 2);
        if (is_fixed) order(side, trunk);
        consume<<<1, N, 0, trunk>>>(out, shared);
        order(side, trunk);
    }));
    CHECK(hipGraphLaunch(exec, trunk));
    finish(out);
}

void read_back() {
    hipStream_t stream = new_stream(is_fixed ? hipStreamDefault : hipStreamNonBlocking);
    int* out = upload(1);
    produce<<<1, N, 0, stream>>>(out, 7);
    dawdle();
    show("result", out);
    CHECK(hipDeviceSynchronize());
}

void staging() {
    hipStream_t stream = new_stream();
    int *stage = pinned_ints(), *targets[] = {device_ints(), device_ints()};
    for (int i = 0; i < 2; i++) {
        fill(stage, i + 1);
        CHECK(hipMemcpyAsync(targets[i], stage, BYTES, hipMemcpyHostToDevice, stream));
        is_fixed ? (void)hipStreamSynchronize(stream) : dawdle();
    }
    finish(targets[0]);
}

void fault() {
    hipStream_t first = new_stream(), second = new_stream();
    int *in = upload(1), *out = upload(2);
    long far = 1L << 32, *at = (long*)device_ints();
    CHECK(hipMemcpy(at, &far, sizeof far, hipMemcpyHostToDevice));
    point<<<1, 1, 0, first>>>(at);
    // The recording must not fault, even on a busy machine.
    is_fixed ? order(first, second) : (void)usleep(500000);
    gather<<<1, N, 0, second>>>(out, in, at);
    finish(out);
}

// Each has the stream of its own thread.
void threads() {
    int *shared = upload(1), *out = upload(2);
    hipEvent_t event = new_event();
    produce<<<1, N, 0, hipStreamPerThread>>>(shared, 7);
    CHECK(hipEventRecord(event, hipStreamPerThread));
    dawdle();
    std::thread([&] {
        if (is_fixed) CHECK(hipStreamWaitEvent(hipStreamPerThread, event, 0));
        consume<<<1, N, 0, hipStreamPerThread>>>(out, shared);
        CHECK(hipStreamSynchronize(hipStreamPerThread));
    }).join();
    finish(out);
}

// Memory goes back to its pool while another stream has yet to read it.
void pool() {
    hipStream_t owner = new_stream(), user = new_stream();
    int *out = upload(1), *block;
    for (int step = 0; step < 2; step++) {
        CHECK(hipMallocAsync(&block, BYTES, owner));
        produce<<<1, N, 0, owner>>>(block, 100 * step);
        order(owner, user);
        if (step == 0) consume<<<1, N, 0, user>>>(out, block), dawdle();
        if (is_fixed) order(user, owner);
        CHECK(hipFreeAsync(block, owner));
    }
    finish(out);
}

// `link` orders the second stream after the first, in a way that no event shows.
void linked(std::function<void(hipStream_t, hipStream_t)> link) {
    hipStream_t first = new_stream(), second = new_stream();
    int *shared = upload(1), *out = upload(2);
    produce<<<1, N, 0, first>>>(shared, 7);
    link(first, second);
    consume<<<1, N, 0, second>>>(out, shared);
    finish(out);
}

int* new_flag(int* flag) {
    CHECK(hipMemset(flag, 0, sizeof *flag));
    CHECK(hipDeviceSynchronize());
    return flag;
}

// It leaves the flag as it was, so that a trace shows nothing of this.
void poll(volatile int* flag) {
    while (!*flag) usleep(100);
    *flag = 0;
}

void spinning() {
    int* flag = new_flag(device_ints(1));
    linked([&](auto first, auto second) { raise_flag<<<1, 1, 0, first>>>(flag), await_flag<<<1, 1, 0, second>>>(flag); });
}

void values() {
    int *flag = new_flag(device_ints(1)), *on_host = new_flag(pinned_ints(1));
    linked([&](auto first, auto second) {
        CHECK(hipStreamWriteValue32(first, on_host, 1, 0));
        CHECK(hipStreamWaitValue32(second, on_host, 1, hipStreamWaitValueEq));
    });
    linked([&](auto first, auto second) {
        raise_flag<<<1, 1, 0, first>>>(flag);
        CHECK(hipStreamWaitValue32(second, flag, 1, hipStreamWaitValueEq));
    });
}

void polling() {
    int *flag = new_flag(pinned_ints(1)), *source = upload(1);
    linked([&](auto first, auto) { raise_flag<<<1, 1, 0, first>>>(flag), poll(flag); });
    linked([&](auto first, auto) {
        CHECK(hipMemcpyAsync(flag, source, sizeof *flag, hipMemcpyDeviceToHost, first));
        poll(flag);
    });
    linked([&](auto first, auto) {
        volatile int has_run = 0;
        CHECK(hipLaunchHostFunc(first, [](void* at) { *(volatile int*)at = 1; }, (void*)&has_run));
        poll(&has_run);
    });
}

void polling_through_a_pointer() {
    int *flag = new_flag(pinned_ints(1)), **table = (int**)device_ints();
    CHECK(hipMemcpy(table, &flag, sizeof flag, hipMemcpyHostToDevice));
    linked([&](auto first, auto) { raise_through<<<1, 1, 0, first>>>(table), poll(flag); });
}

void atomics() {
    float* sums = (float*)device_ints();
    CHECK(hipMemset(sums, 0, BYTES));
    CHECK(hipDeviceSynchronize());
    for (float term : {0.1f, 0.7f, 0.013f}) accumulate<<<1, N, 0, new_stream()>>>(sums, term);
    finish((int*)sums);
}

void clocks() {
    int *out = device_ints(), *other = upload(1);
    stamp<<<1, N, 0, new_stream()>>>(out);
    mix<<<1, N, 0, new_stream()>>>(other, other, 1);
    finish(out);
}

void alone() {
    int* out = upload(1);
    for (int step = 0; step < 3; step++) mix<<<1, N>>>(out, out, step);
    finish(out);
}

int main(int argc, char** argv) {
    std::map<std::string, void (*)()> cases = {
        {"streams", streams}, {"branches", branches}, {"read-back", read_back}, {"staging", staging},
        {"fault", fault}, {"threads", threads}, {"pool", pool}, {"spinning", spinning}, {"values", values},
        {"polling", polling}, {"polling-through-a-pointer", polling_through_a_pointer}, {"atomics", atomics},
        {"clocks", clocks}, {"alone", alone}, {"workspace", workspace},
    };
    is_fixed = !strcmp(argv[argc - 1], "fixed");
    for (int index = 1; index < argc - is_fixed; index++) cases.at(argv[index])();
}
