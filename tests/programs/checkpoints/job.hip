// A long job, whose state lies in every kind of memory. Its arguments are what it does, in order. Each step is a roctx
// range named `step`, and depends on all earlier ones.
#include <poll.h>
#include <roctracer/roctx.h>
#include <signal.h>
#include <sys/wait.h>

#include <atomic>
#include <chrono>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "../common.h"

__device__ int in_variable[N];

// Only `table` leads to the pinned memory.
__global__ void advance(int* state, int* pooled, int** table, int* managed, const int* batch) {
    int i = threadIdx.x, value = state[i] * 3u + pooled[i] + table[0][i] + managed[i] + in_variable[i] + batch[i];
    state[i] = value;
    pooled[i] = value >> 1;
    table[0][i] = value >> 2;
    managed[i] = value >> 3;
    in_variable[i] = value >> 4;
}

__global__ void wait_for(volatile int* flag) {
    while (!*flag) __builtin_amdgcn_s_sleep(100);
}

// Its kernels could reach the pinned memory at any time, so the CPU then leaves that alone.
bool has_thread;

struct Job {
    hipStream_t stream = new_stream();
    hipEvent_t began = new_event(), now = new_event();
    int *state = upload(1), *pooled, *pinned = pinned_ints(), **table, *managed, *batch = device_ints(1 << 16);
    hipGraphExec_t graph;
    std::vector<int> words = std::vector<int>(N);
    std::minstd_rand random;
    int result[N];

    Job() {
        CHECK(hipMallocAsync(&pooled, BYTES, stream));
        CHECK(hipMemsetAsync(pooled, 1, BYTES, stream));
        CHECK(hipMemsetAsync(batch, 0, sizeof(int) << 16, stream));
        CHECK(hipMallocManaged(&managed, BYTES));
        fill(pinned, 2);
        fill(managed, 3);
        CHECK(hipMalloc(&table, sizeof pinned));
        CHECK(hipMemcpy(table, &pinned, sizeof pinned, hipMemcpyHostToDevice));
        graph = instantiate(capture(stream, [&] { mix<<<1, N, 0, stream>>>(state, state, 5); }));
        CHECK(hipEventRecord(began, stream));
    }

    void queue() {
        for (int& word : words) word = random();
        CHECK(hipMemcpyAsync(batch, words.data(), words.size() * sizeof(int), hipMemcpyHostToDevice, stream));
        advance<<<1, N, 0, stream>>>(state, pooled, table, managed, batch);
        CHECK(hipGraphLaunch(graph, stream));
    }

    void step() {
        roctxRangePush("step");
        queue();
        CHECK(hipMemcpyAsync(result, state, BYTES, hipMemcpyDeviceToHost, stream));
        CHECK(hipEventRecord(now, stream));
        CHECK(hipStreamSynchronize(stream));
        float ms;
        CHECK(hipEventElapsedTime(&ms, began, now));
        pinned[1] += !has_thread;
        roctxRangePop();
    }
};

Job& job() {
    static Job* job = new Job;
    return *job;
}

void awkward_moment() {
    roctxRangePush("awkward");
    roctxRangePop();
}

// Work that only this thread can let go on, and only after the range.
void hold_up(const std::string& how) {
    static std::atomic<bool> is_open;
    int* flag = pinned_ints(1);
    *flag = 0;
    hipStream_t stream = how == "own-stream" ? hipStreamPerThread : new_stream(hipStreamDefault);
    hipStream_t other = new_stream(hipStreamDefault);
    if (how == "value") CHECK(hipStreamWaitValue32(stream, flag, 1, hipStreamWaitValueEq));
    else if (how == "function") CHECK(hipLaunchHostFunc(stream, [](void*) { while (!is_open) usleep(1000); }, nullptr));
    else wait_for<<<1, 1, 0, stream>>>(flag);
    std::thread waiter([&] { if (how == "waiter") CHECK(hipStreamSynchronize(stream)); });
    if (how == "waiter") usleep(200000);
    awkward_moment();
    // This would never run if it had been made to wait for the first stream.
    CHECK(hipStreamWriteValue32(other, flag, 1, 0));
    is_open = true;
    CHECK(hipStreamSynchronize(stream));
    waiter.join();
}

void keep_error_and_device() {
    int device = -1;
    CHECK(hipSetDevice(1));
    upload(7);
    CHECK(hipSetDevice(0));
    upload(8);
    CHECK(hipSetDevice(1));
    GIVES(hipSetDevice(99), hipErrorInvalidDevice);
    awkward_moment();
    GIVES(hipGetLastError(), hipErrorInvalidDevice);
    CHECK(hipGetDevice(&device));
    EXPECT(device == 1);
    CHECK(hipSetDevice(0));
    CHECK(hipStreamQuery(nullptr));
}

void add_ballast(size_t mib, bool is_noise) {
    std::vector<unsigned> words(mib << 18, 0x07070707);
    std::mt19937 random;
    for (unsigned& word : words) word = is_noise ? random() : word;
    int* ballast = device_ints(words.size());
    if (is_noise) CHECK(hipMemcpy(ballast, words.data(), mib << 20, hipMemcpyHostToDevice));
    else CHECK(hipMemset(ballast, 7, mib << 20));
}

bool has_input() {
    pollfd input{0, POLLIN};
    return poll(&input, 1, 1) > 0;
}

int main(int, char** argv) {
    setvbuf(stdout, nullptr, _IOLBF, 0);
    setvbuf(stdin, nullptr, _IONBF, 0);
    for (argv++; *argv;) {
        std::string word = *argv++;
        auto number = [&] { return atol(*argv++); };
        auto for_ms = [&](auto work) {
            auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(number());
            while (std::chrono::steady_clock::now() < end) work(), usleep(1000);
        };
        if (word == "steps") for (long left = number(); left--;) job().step();
        else if (word == "ms") for_ms([] { job().step(); });
        else if (word == "unwaited-until-told") {
            while (!has_input()) mix<<<1, N, 0, job().stream>>>(job().state, job().state, 1);
        } else if (word == "until-told") {
            while (!has_input()) job().step();
            getchar();
        } else if (word == "pause") puts("paused"), getchar();
        else if (word == "print") print("result", job().result);
        else if (word == "batch-kib") job().words.resize(number() << 8);
        else if (word == "noise-mib" || word == "filled-mib") add_ballast(number(), word == "noise-mib");
        else if (word == "profile") (void)hipProfilerStart(), (void)hipGetLastError();
        else if (word == "unprofile") (void)hipProfilerStop(), (void)hipGetLastError();
        else if (word == "held-by") hold_up(*argv++);
        else if (word == "error") keep_error_and_device();
        else if (word == "capture") capture(job().stream, [] { job().queue(), awkward_moment(); });
        else if (word == "abandon-capture") {
            hipStream_t stream = new_stream();
            CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
            CHECK(hipStreamDestroy(stream));
            awkward_moment();
        } else if (word == "in-flight") {
            int* late = pinned_ints();
            job().queue();
            CHECK(hipMemcpyAsync(late, job().state, BYTES, hipMemcpyDeviceToHost, job().stream));
            awkward_moment();
            CHECK(hipMemcpyAsync(job().pooled, late, BYTES, hipMemcpyHostToDevice, job().stream));
        } else if (word == "thread") {
            // The thread's copies would break the job's capture.
            job();
            has_thread = true;
            std::thread([] {
                hipStream_t stream = new_stream();
                for (int *data = upload(9), host[N];; usleep(200)) {
                    mix<<<1, N, 0, stream>>>(data, data, 1);
                    CHECK(hipMemcpyWithStream(host, data, BYTES, hipMemcpyDeviceToHost, stream));
                }
            }).detach();
        } else if (word == "fork") {
            if (fork() > 0) atexit([] { wait(nullptr); });
        } else if (word == "exec") execv(*argv, argv);
        else if (word == "fault") {
            mix<<<1, N, 0, job().stream>>>(job().state + (1l << 36), job().state, 1);
            GIVES(hipStreamSynchronize(job().stream), hipErrorIllegalAddress);
            return 1;
        } else if (word == "hang") {
            CHECK(hipMemsetAsync(job().batch, 0, BYTES, job().stream));
            wait_for<<<1, 1, 0, job().stream>>>(job().batch);
            signal(SIGALRM, [](int) { raise(SIGKILL); });
            alarm(number());
            while (getenv("POLL") && hipStreamQuery(job().stream) == hipErrorNotReady) usleep(2000);
            CHECK(hipStreamSynchronize(job().stream));
        } else if (word == "kill") raise(SIGKILL);
        else if (word == "leave") _exit(0);
        else EXPECT(!"a word that the job knows");
    }
}
