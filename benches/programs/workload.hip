// The loops that the benchmark times: workload KIND [OPTION...]. For each count on stdin it runs that many rounds of
// its loop, so that several copies can take turns. It prints the CPU time and the wall time of a round, and the CPU time
// of the process so far. At the end it prints its and its parent's memory.
#include <hip/hip_runtime.h>
#include <unistd.h>
#include <x86intrin.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <cstdio>
#include <fstream>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

extern "C" void hipRegisterTracerCallback(int (*)(int domain, uint32_t op, void* data));

std::set<std::string> options;

void check(hipError_t status) {
    if (status == hipSuccess) return;
    fprintf(stderr, "workload: %s\n", hipGetErrorName(status));
    exit(1);
}

struct Loop {
    virtual ~Loop() = default;
    virtual void run(long count) = 0;
};

struct GetDevice : Loop {
    void run(long count) override {
        int device;
        while (count--) check(hipGetDevice(&device));
    }
};

// The least that any recorder does: two clock reads, and a record of 64 bytes in a ring.
struct Floor : Loop {
    struct alignas(64) Record { uint64_t begin, end, words[6]; } ring[1 << 15];
    std::atomic<long> head;

    void run(long count) override {
        int device;
        while (count--) {
            uint64_t begin = __rdtsc();
            check(hipGetDevice(&device));
            ring[count % std::size(ring)] = {begin, __rdtsc(), {uint64_t(device)}};
            head.store(count, std::memory_order_release);
        }
    }
};

__global__ void scale(float* to, const float* from, float factor, int count) {
    if (int(threadIdx.x) < count) to[threadIdx.x] = from[threadIdx.x] * factor;
}

// Both pointers vary at random, and the count differs in every launch.
struct Launch : Loop {
    float* buffer;
    hipStream_t stream;
    std::minstd_rand random;
    int launches = 0;
    // The last eight launches before a wait have sixteen pointers, which is as many as are sampled.
    long between_waits = options.contains("wait-each") ? 1 : options.contains("wait-eighth") ? 8 : 2000;

    Launch() {
        check(hipMalloc(&buffer, 1 << 20));
        check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
        check(hipMemcpy(buffer, std::vector<float>(64, 1).data(), 256, hipMemcpyHostToDevice));
        if (options.contains("handed-large")) hand_over(1, 256 << 20);
        if (options.contains("handed-many")) hand_over(3000, 256);
    }

    // Host memory that one kernel is handed, and no later one.
    void hand_over(int count, size_t size) {
        for (float* pinned; count--;) {
            check(hipHostMalloc(&pinned, size));
            scale<<<1, 64, 0, stream>>>(buffer, pinned, 1, 0);
        }
    }

    void launch(long left) {
        auto choice = random();
        scale<<<1, 64, 0, stream>>>(buffer + 1024 * (1 + choice % 64), buffer + 1024 * (choice / 64 % 64), 0.5f, ++launches);
        if (left % between_waits == 0) check(hipStreamSynchronize(stream));
    }

    void run(long count) override {
        while (count--) launch(count);
    }

    // Gives a replay something to compare.
    ~Launch() override {
        float result;
        check(hipMemcpy(&result, buffer, sizeof result, hipMemcpyDeviceToHost));
    }
};

// For workload.py.
extern "C" void launch_once() {
    static Launch* loop = new Launch;
    loop->launch(loop->launches);
}

struct Upload : Loop {
    void* buffer;
    std::vector<uint64_t> words = std::vector<uint64_t>(8 << 20);
    std::mt19937_64 random;
    // The least that any recorder does with an upload.
    FILE* file = options.contains("saved") ? tmpfile() : nullptr;

    Upload() {
        check(hipMalloc(&buffer, 8 * words.size()));
        std::ranges::generate(words, std::ref(random));
    }

    void run(long count) override {
        while (count--) {
            // One word in each 64 KiB is enough to make every piece of it new, and takes no time.
            for (size_t at = 0; options.contains("distinct") && at < words.size(); at += 8 << 10) words[at] = random();
            check(hipMemcpy(buffer, words.data(), 8 * words.size(), hipMemcpyHostToDevice));
            if (file) fwrite(words.data(), 8, words.size(), file);
        }
    }
};

std::unique_ptr<Loop> make_loop(const std::string& kind) {
    if (kind == "launch") return std::make_unique<Launch>();
    if (kind == "upload") return std::make_unique<Upload>();
    if (kind == "floor") return std::make_unique<Floor>();
    return std::make_unique<GetDevice>();
}

double read_clock(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

extern "C" long peak_kib(pid_t pid) {
    std::ifstream status("/proc/" + std::to_string(pid) + "/status");
    std::string word;
    while (status >> word && word != "VmHWM:") {}
    long kib = 0;
    status >> kib;
    return kib;
}

int main(int argc, char** argv) {
    options = {argv + 2, argv + argc};
    if (options.contains("large-bar")) setenv("SOFTGPU_LARGE_BAR", "1", 1);
    // Asks HIP for device times and drops them, which shows what HIP itself spends on them.
    if (options.contains("timed"))
        hipRegisterTracerCallback([](int domain, uint32_t op, void*) { return domain == 2 && op < 2 ? 0 : -1; });

    long count = 0;
    std::barrier together(options.contains("two-threads") ? 2 : 1);
    std::jthread second([&] {
        if (!options.contains("two-threads")) return;
        for (auto loop = make_loop(argv[1]); together.arrive_and_wait(), count; together.arrive_and_wait()) loop->run(count);
    });
    for (auto loop = make_loop(argv[1]); scanf("%ld", &count) == 1; together.arrive_and_wait()) {
        long rounds = count;
        together.arrive_and_wait();
        double cpu = read_clock(CLOCK_THREAD_CPUTIME_ID), wall = read_clock(CLOCK_MONOTONIC);
        loop->run(rounds);
        cpu = read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu, wall = read_clock(CLOCK_MONOTONIC) - wall;
        printf("%f %f %f\n", cpu / rounds, wall / rounds, read_clock(CLOCK_PROCESS_CPUTIME_ID));
        fflush(stdout);
    }
    count = 0;
    together.arrive_and_wait();
    printf("%ld %ld\n", peak_kib(getpid()), peak_kib(getppid()));
}
