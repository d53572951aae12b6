// What the seeded programs share: their dice, their checks, and the loop over a range of seeds.
#pragma once
#include <execinfo.h>
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

extern "C" int roctxRangePushA(const char*);
extern "C" int roctxRangePop();

inline unsigned current_seed;

[[noreturn]] inline void fail(const char* file, int line, const char* what, const char* how) {
    fprintf(stderr, "seed %u: %s:%d: %s %s\n", current_seed, file, line, what, how);
    _exit(99);
}

#define EXPECT(condition) ((condition) ? void() : fail(__FILE_NAME__, __LINE__, #condition, "is false"))
#define GIVES(call, expected)                                                                                  \
    do {                                                                                                       \
        if (hipError_t status_ = (call); status_ != (expected))                                                \
            fail(__FILE_NAME__, __LINE__, #call " gave", hipGetErrorName(status_));                            \
    } while (0)
#define CHECK(call) GIVES(call, hipSuccess)
#define POLL(call)                                                       \
    do {                                                                 \
        hipError_t polled_;                                              \
        while ((polled_ = (call)) == hipErrorNotReady) usleep(50);       \
        CHECK(polled_);                                                  \
    } while (0)

constexpr int WORDS = 32;
constexpr size_t BYTES = WORDS * sizeof(unsigned);
using Words = std::array<unsigned, WORDS>;

// SplitMix64. No throw may depend on timing, so that a seed is the same program in every run.
struct Dice {
    uint64_t state;

    unsigned word() {
        uint64_t z = state += 0x9e3779b97f4a7c15;
        z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
        return (z ^ z >> 27) * 0x94d049bb133111eb >> 32;
    }
    int below(size_t limit) { return word() % limit; }
    bool one_in(int count) { return below(count) == 0; }
};

// Runs the seeds from argv[1] up to argv[2], each in a roctx range of its name, and prints what `run` returns.
template <typename Run>
void for_each_seed(char** argv, Run run) {
    signal(SIGSEGV, [](int number) {
        void* frames[32];
        backtrace_symbols_fd(frames, backtrace(frames, std::size(frames)), STDERR_FILENO);
        signal(number, SIG_DFL);
    });
    for (current_seed = atoi(argv[1]); current_seed < unsigned(atoi(argv[2])); current_seed++) {
        std::string name = "seed " + std::to_string(current_seed);
        printf("%s: ", name.c_str());
        fflush(stdout);
        // A hang must name its seed too.
        alarm(120);
        roctxRangePushA(name.c_str());
        printf("%s\n", run(Dice{current_seed}).c_str());
        roctxRangePop();
    }
}
