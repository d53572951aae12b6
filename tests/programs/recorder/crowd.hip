// crowd FILE ENDING MICROSECONDS: threads make calls until the process ends. In FILE, each keeps its id and how many of
// its calls have returned. The first stays inside a call.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <string>
#include <thread>

#include "../common.h"

extern "C" void hipRegisterTracerCallback(int (*)(int domain, uint32_t op, void* data));

constexpr int THREADS = 4;
struct Tally { std::atomic<uint64_t> tid, returned; };
thread_local bool stays;
std::atomic<bool> is_inside;

int hold(int, uint32_t, void*) {
    while (stays) is_inside = true, pause();
    return -1;
}

void work(Tally* tally, hipStream_t stream, int* data, bool is_first) {
    tally->tid = gettid();
    for (int round = 0, device, host[N] = {};; round++) {
        stays = is_first && round == 5;
        void* args[] = {&data, &data, &round};
        switch (round % 5) {
            case 0: CHECK(hipGetDevice(&device)); break;
            case 1: CHECK(hipLaunchKernel((void*)mix, 1, N, args, 0, stream)); break;
            case 2: CHECK(hipMemsetAsync(data, round, BYTES, stream)); break;
            case 3: CHECK(hipMemcpyWithStream(data, host, BYTES, hipMemcpyHostToDevice, stream)); break;
            case 4: CHECK(hipStreamSynchronize(stream));
        }
        tally->returned++;
    }
}

int main(int, char** argv) {
    rlimit no_core = {};
    int file = open(argv[1], O_RDWR | O_CREAT, 0600);
    EXPECT(setrlimit(RLIMIT_CORE, &no_core) == 0 && ftruncate(file, THREADS * sizeof(Tally)) == 0);
    auto tallies = (Tally*)mmap(nullptr, THREADS * sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    hipRegisterTracerCallback(hold);
    for (int index = 0; index < THREADS; index++) {
        std::thread(work, tallies + index, new_stream(), device_ints(), index == 0).detach();
        while (!is_inside || !tallies[index].returned) usleep(200);
    }
    usleep(atoi(argv[3]));
    std::string ending = argv[2];
    if (ending == "kill") kill(getpid(), SIGKILL);
    if (ending == "segfault") *(volatile int*)nullptr = 0;
    if (ending == "abort") abort();
    if (ending == "_exit") _exit(3);
    puts("ready"), fflush(stdout);
    for (;;) pause();
}
