// Things that programs do, and that a recorder could upset. The argument names one.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "../common.h"

extern "C" void hipRegisterTracerCallback(int (*)(int domain, uint32_t op, void* data));

void work(int seed) {
    int* data = upload(seed);
    mix<<<1, N>>>(data, data, seed);
    show("data", data);
    CHECK(hipFree(data));
    fflush(stdout);
}

void ask() {
    int device;
    CHECK(hipGetDevice(&device));
}

void reap() {
    int status;
    EXPECT(wait(&status) > 0 && status == 0);
}

#define WATCH(call)                                                                                  \
    do {                                                                                             \
        errno = EDOM;                                                                                \
        hipError_t status = call;                                                                    \
        int after = errno;                                                                           \
        printf("%s: %d, errno %d, last error %d\n", #call, status, after, hipPeekAtLastError()); \
    } while (0)

void errors() {
    int number;
    hipPointerAttribute_t attributes;
    (void)hipSetDevice(99);
    WATCH(hipGetDevice(&number));
    std::thread([&] { WATCH(hipGetDevice(&number)); }).join();
    WATCH(hipGetLastError());
    WATCH(hipGetDevice(nullptr));
    WATCH(hipPointerGetAttributes(&attributes, &number));
    WATCH(hipMemcpy3D(nullptr));
    work(1);
    WATCH(hipGetLastError());
}

// Its own handlers work, and nobody else has any.
void signals() {
    static std::atomic<int> ticks;
    static char* page = (char*)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    work(1);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    for (int signal = 1; signal < NSIG; signal++) {
        struct sigaction action = {};
        sigaction(signal, nullptr, &action);
        printf("%d%d ", action.sa_handler != SIG_DFL, sigismember(&blocked, signal));
    }
    signal(SIGSEGV, [](int) { ticks += 1000, mprotect(page, 4096, PROT_READ | PROT_WRITE); });
    CHECK(hipGetDeviceCount((int*)page));
    printf("\n%d after %d\n", *(int*)page, ticks.exchange(0));
    signal(SIGALRM, [](int) { ticks++; });
    itimerval often = {{0, 200}, {0, 200}};
    setitimer(ITIMER_REAL, &often, nullptr);
    while (ticks < 100) ask();
}

// Children make a call, though other threads were in the recorder when they were forked.
void forks() {
    work(1);
    std::atomic<bool> done = false;
    std::thread busy([&] {
        while (!done) std::thread([] { (void)hipSetDevice(99); }).join();
    });
    for (int child = 0; child < 20; child++, reap())
        if (fork() == 0) (void)hipGetErrorName(hipSuccess), _exit(0);
    done = true;
    busy.join();
}

void execs() {
    work(1);
    execl("/proc/self/exe", "again", "work", nullptr);
    exit(1);
}

void daemonizes() {
    int ends[2];
    EXPECT(pipe(ends) == 0);
    if (fork() == 0) {
        EXPECT(daemon(0, 1) == 0 && write(ends[1], &(ends[0] = getpid()), sizeof(int)) > 0);
        work(1);
        _exit(0);
    }
    reap();
    int daemon;
    EXPECT(close(ends[1]) == 0 && read(ends[0], &daemon, sizeof daemon) > 0 && read(ends[0], ends, 1) == 0);
    // Its descriptors close a moment before it is gone.
    for (char path[64], target[8]; sprintf(path, "/proc/%d/exe", daemon), readlink(path, target, 8) > 0;) usleep(1000);
}

void closes_descriptors() {
    closefrom(3);
    work(1);
    closefrom(3);
    std::thread([] {
        for (int call = 0; call < 50000; call++) ask();
    }).join();
    printf("next descriptor: %d\n", dup(1));
}

void threads() {
    work(1);
    for (int batch = 0; batch < 100; batch++) {
        std::vector<std::thread> threads;
        while (threads.size() < 10) threads.emplace_back(ask);
        for (auto& thread : threads) thread.join();
    }
}

// HIP calls its profiler from inside each function.
void throws() {
    static thread_local bool is_armed;
    int* data = upload(1);
    hipRegisterTracerCallback([](int, uint32_t, void*) { return std::exchange(is_armed, false) ? throw 7 : -1; });
    for (int round = 0; round < 2; round++) try {
        is_armed = true;
        int device;
        CHECK(round ? hipMemset(data, 0, BYTES) : hipGetDevice(&device));
    } catch (int thrown) {
        printf("caught %d\n", thrown);
    }
    work(2);
}

void cancels() {
    work(1);
    pthread_t thread;
    void* result;
    auto run = [](void*) { return pthread_cancel(pthread_self()), ask(), pthread_testcancel(), (void*)nullptr; };
    EXPECT(pthread_create(&thread, nullptr, run, nullptr) == 0 && pthread_join(thread, &result) == 0);
    EXPECT(result == PTHREAD_CANCELED);
}

void exit_handlers() {
    struct Last {
        ~Last() { ask(); }
    };
    work(1);
    static Last in_static;
    atexit(ask);
    std::thread([] {
        thread_local Last in_thread;
        pthread_key_t key;
        pthread_key_create(&key, [](void*) { ask(); });
        pthread_setspecific(key, &in_thread);
    }).join();
}

// No MPI headers are needed for this much of Open MPI.
void mpi() {
    void* library = dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL);
    auto call = [&](const char* name, void* first = nullptr, void* second = nullptr) {
        EXPECT(((int (*)(void*, void*))dlsym(library, name))(first, second) == 0);
    };
    int rank;
    call("MPI_Init");
    call("MPI_Comm_rank", dlsym(library, "ompi_mpi_comm_world"), &rank);
    CHECK(hipFree(device_ints(1000 + rank)));
    call("MPI_Barrier", dlsym(library, "ompi_mpi_comm_world"));
    work(rank);
    call("MPI_Finalize");
}

// Each word lies beside what the GPU is handed, in memory that it could be handed, or where it was before.
void secrets() {
    auto hide = [](void* place) { strcpy((char*)place, getenv("SECRET")); };
    char rows[4][256], name[256];
    int *device = device_ints(1024), *pinned = pinned_ints(1024);
    memset(rows, 'r', sizeof rows);
    for (auto& row : rows) hide(row + 128);
    hide(name + 128), hide(pinned + N), hide(pinned_ints()), hide(malloc(256));
    strcpy(rows[0], "handed to the GPU");
    CHECK(hipMemcpy(device, rows[1] - 64, 192, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2D(device, 256, rows, 256, 128, 4, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2D(rows, 256, device, 256, 128, 4, hipMemcpyDeviceToHost));
    CHECK(hipMemcpyAsync(device, pinned, BYTES, hipMemcpyHostToDevice));
    mix<<<1, N>>>(device, device, 1);
    CHECK(hipMemcpyAsync(pinned, device, BYTES, hipMemcpyDeviceToHost));
    CHECK(hipDeviceGetName(name, sizeof name, 0));
    CHECK(hipDeviceSynchronize());
}

int main(int, char** argv) {
#define HABIT(name) {#name, name}
    std::map<std::string, void (*)()>{
        HABIT(errors),  HABIT(signals), HABIT(forks),   HABIT(execs),         HABIT(daemonizes), HABIT(closes_descriptors),
        HABIT(threads), HABIT(throws),  HABIT(cancels), HABIT(exit_handlers), HABIT(mpi),        HABIT(secrets),
        {"work", [] { work(2); }},
    }.at(argv[1])();
}
