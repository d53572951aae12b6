// Programs whose results, or whose endings, a replay could misjudge. The argument names one.
#include <signal.h>
#include <sys/wait.h>

#include <functional>
#include <map>
#include <string>

#include "../common.h"

template <typename T>
T* device_array(int count = 1) {
    T* device;
    CHECK(hipMalloc(&device, count * sizeof(T)));
    return device;
}

template <typename T>
T fetch(const T* device) {
    T value;
    CHECK(hipMemcpy(&value, device, sizeof value, hipMemcpyDeviceToHost));
    return value;
}

// ---- Which launches are checked

// Two launches feed the result. One is overwritten, one writes elsewhere, and two come too late.
void some_fed() {
    int *a = upload(1), *b = device_ints(), *c = device_ints(), *d = device_ints();
    mix<<<1, N>>>(b, a, 0);
    CHECK(hipMemset(b, 0, BYTES));
    mix<<<1, N>>>(b, a, 1);
    mix<<<1, N>>>(d, b, 2);
    mix<<<1, N>>>(c, b, 3);
    CHECK(hipMemcpy(a, c, BYTES, hipMemcpyDeviceToDevice));
    show("result", a);
    for (int i = 0; i < 2; i++) mix<<<1, N>>>(c, c, 4);
    CHECK(hipDeviceSynchronize());
}

void only_input_read_back() {
    int* input = upload(1);
    mix<<<1, N>>>(device_ints(), input, 1);
    show("input", input);
}

__global__ void through_table(int* const* table) { table[0][threadIdx.x] += 5; }

void fed_through_a_table() {
    int *result = upload(1), **table = device_array<int*>();
    CHECK(hipMemcpy(table, &result, sizeof result, hipMemcpyHostToDevice));
    hipStream_t stream = new_stream();
    hipGraphExec_t exec = instantiate(capture(stream, [&] { through_table<<<1, N, 0, stream>>>(table); }));
    for (int i = 0; i < 3; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
    show("result", result);
}

// ---- Numbers that differ in each run

__device__ int noise() { return 1 + wall_clock64() % 50021; }
template <typename T>
__global__ void jitter(T* out, T base, T scale) { *out = base + scale * noise(); }
struct Untyped { char* bytes; };
__global__ void jitter_untyped(Untyped out, int is_float) {
    if (is_float) *(float*)out.bytes = 2.0f + 0x1p-22f * noise();
    else *(int*)out.bytes = noise();
}

template <typename T>
void typed(T base, T scale) {
    T* out = device_array<T>();
    jitter<<<1, 1>>>(out, base, scale);
    fetch(out);
}

__global__ void jitter_bytes(unsigned char* out) { *(int*)out = 0x40000000 + noise(); }

void bytes() {
    int* out = device_array<int>();
    jitter_bytes<<<1, 1>>>((unsigned char*)out);
    fetch(out);
}

void untyped(bool is_float) {
    int* out = device_array<int>();
    jitter_untyped<<<1, 1>>>({(char*)out}, is_float);
    fetch(out);
}

// ---- A signature that is not true

__global__ void stamp(const long long* out, const int* unwritten) {
    if (*unwritten != 0x5a5a5a5a) *const_cast<long long*>(out) = 1;
}
__global__ void is_set(const long long* in, int* out) { *out = *in != 0; }

// A replay with that fill fails to write the bytes. A later kernel reads them, as if the CPU had put them there.
void const_cast_away() {
    auto* shared = (long long*)pinned_ints();
    int* out = device_ints();
    memset(shared, 0, BYTES);
    stamp<<<1, 1>>>(shared, device_ints());
    while (!*(volatile long long*)shared) usleep(100);
    is_set<<<1, 1>>>(shared, out);
    fetch(out);
}

// ---- Memory that nothing wrote

__global__ void total(const int* in, int* out) { *out = in[0] + in[1] + 1; }

void computed_from_unwritten() {
    int *in = device_ints(), *out = device_ints();
    total<<<1, 1>>>(in, out);
    fetch(out);
}

void half_an_array() {
    hipArray_t array;
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    int host[2 * N];
    fill(host, 1);
    CHECK(hipMallocArray(&array, &format, N, 2));
    CHECK(hipMemcpy2DToArray(array, 0, 0, host, BYTES, BYTES, 1, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2DFromArray(host, BYTES, array, 0, 0, BYTES, 2, hipMemcpyDeviceToHost));
}

__global__ void through_heap(int* out) {
    volatile int* heap = (int*)malloc(BYTES);
    for (int i = 0; i < N / 2; i++) heap[i] = i;
    for (int i = 0; i < N; i++) out[i] = heap[i];
}

void half_the_heap() {
    int *out = device_ints(), host[N];
    through_heap<<<1, 1>>>(out);
    CHECK(hipMemcpy(host, out, BYTES, hipMemcpyDeviceToHost));
}

// ---- Addresses that the runtime chooses

using Step = int (*)(int);
__device__ int triple(int x) { return 3 * x; }
__device__ int table[4] = {1, 2, 3, 4};
struct __attribute__((packed)) Addresses { char tag; Step step; int *variable, *heap; int value; };

__global__ void take_addresses(Addresses* out, int varies) {
    int* heap = (int*)malloc(8);
    heap[1] = 7;
    *out = {1, triple, table + 1, heap, varies ? noise() : 1};
}
__global__ void use_addresses(Addresses in, int* out) { *out = in.step(in.variable[1] + in.heap[1]); }

void addresses(bool varies) {
    Addresses* device = device_array<Addresses>();
    int* out = device_ints();
    take_addresses<<<1, 1>>>(device, varies);
    use_addresses<<<1, 1>>>(fetch(device), out);
    EXPECT(fetch(out) == 30);
}

// ---- Failures

__global__ void store(int* to) { *to = 1; }
__global__ void trap() { __builtin_trap(); }
__global__ void fault_anywhere(char* base) { base[noise() * 4096l] = 1; }
__global__ void fault_at_index(char* base, const unsigned* index, bool by_fill) {
    base[(by_fill ? *index == 0xa5a5a5a5 : *index % 50021) * 4096l] = 1;
}
__global__ void spin(volatile int* flag) { while (!*flag) {} }

// The tests make the first kernel fault at replay, by changing the upload of its pointer.
__global__ void store_through(int* const* to) { **to = 1; }

void two_kernels(bool traps) {
    int *valid = device_ints(), **cell = device_array<int*>();
    CHECK(hipMemcpy(cell, &valid, sizeof valid, hipMemcpyHostToDevice));
    store_through<<<1, 1>>>(cell);
    if (traps) trap<<<1, 1>>>();
    else store<<<1, 1>>>((int*)0x7000000);
    exit(hipDeviceSynchronize() != hipSuccess);
}

void wandering_fault(bool is_alone) {
    if (!is_alone) store<<<1, 1>>>(device_ints());
    fault_anywhere<<<1, 1>>>((char*)0x10000000);
    exit(hipDeviceSynchronize() != hipSuccess);
}

void fault_through_unwritten(bool by_fill) {
    store<<<1, 1>>>(device_ints());
    fault_at_index<<<1, 1>>>((char*)0x10000000, device_array<unsigned>(), by_fill);
    exit(hipDeviceSynchronize() != hipSuccess);
}

void checked_work() {
    int* data = upload(1);
    mix<<<1, N>>>(data, data, 1);
    show("result", data);
}

void probe_then_die(int signal) {
    checked_work();
    unsigned flags;
    EXPECT(hipHostGetFlags(&flags, &flags) != hipSuccess);
    (void)hipGetLastError();
    store<<<1, 1>>>(device_ints());
    EXPECT(hipHostGetFlags(&flags, &flags) != hipSuccess);
    raise(signal);
}

// The parent succeeds, whatever becomes of its child.
void with_a_child(void (*child)(), bool is_endless = false) {
    int ready[2];
    EXPECT(pipe(ready) == 0);
    pid_t pid = fork();
    if (pid == 0) {
        checked_work();
        close(ready[1]);
        child();
        exit(0);
    }
    close(ready[1]);
    EXPECT(read(ready[0], ready, 1) == 0);
    if (is_endless) sleep(1), kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
    checked_work();
}

// The parent fails. Its child has probed, and then exits with a status, or crashes.
void launch_a_child(int status) {
    if (fork() == 0) {
        checked_work();
        EXPECT(hipSetDevice(99) != hipSuccess);
        if (status < 0) raise(SIGSEGV);
        _exit(status);
    }
    wait(nullptr);
    exit(1);
}

void poll_for_ever() {
    spin<<<1, 1>>>(upload(0));
    while (hipStreamQuery(0) == hipErrorNotReady) usleep(1000);
}

void fault_unnoticed() {
    store<<<1, 1>>>((int*)0x7000000);
    sleep(1);
    _exit(0);
}

// ---- Waits

__global__ void slow(int* out) {
    for (long start = wall_clock64(); wall_clock64() - start < 60000000;) {}
    *out = 7;
}

void slow_kernel() {
    int *out = device_ints(), host;
    slow<<<1, 1>>>(out);
    CHECK(hipMemcpyAsync(&host, out, sizeof host, hipMemcpyDeviceToHost, 0));
    CHECK(hipStreamSynchronize(0));
}

__global__ void gate(int* count, volatile int* flag) {
    while (!*flag) {}
    // Since it could write the flag, a replay must wait to see who does.
    if (++*count < 0) *flag = 0;
}

void released_by_the_cpu() {
    int *flag = pinned_ints(1), *count = upload(0);
    for (int i = 0; i < 4; i++) {
        *flag = 0;
        gate<<<1, 1>>>(count, flag);
        usleep(10000);
        *flag = 1;
        CHECK(hipDeviceSynchronize());
    }
    EXPECT(fetch(count) == 4);
}

int main(int, char** argv) {
    std::map<std::string, std::function<void()>>{
        {"some fed", some_fed},
        {"only input read back", only_input_read_back},
        {"fed through a table", fed_through_a_table},
        {"floats", [] { typed(2.0f, 0x1p-22f); }},
        {"doubles", [] { typed(2.0, 1e-12); }},
        // As a float, each of these is close to 2.
        {"integers", [] { typed(0x40000000, 1); }},
        {"bytes", bytes},
        {"untyped floats", [] { untyped(true); }},
        {"untyped integers", [] { untyped(false); }},
        {"const cast away", const_cast_away},
        {"computed from unwritten", computed_from_unwritten},
        {"half an array", half_an_array},
        {"half the heap", half_the_heap},
        {"addresses", [] { addresses(false); }},
        {"addresses and noise", [] { addresses(true); }},
        {"fault after a kernel", [] { two_kernels(false); }},
        {"trap after a kernel", [] { two_kernels(true); }},
        {"wandering fault", [] { wandering_fault(true); }},
        {"wandering fault after a kernel", [] { wandering_fault(false); }},
        {"fault through unwritten", [] { fault_through_unwritten(false); }},
        {"fault that the fill moves", [] { fault_through_unwritten(true); }},
        {"probe then crash", [] { probe_then_die(SIGSEGV); }},
        {"probe then abort", [] { probe_then_die(SIGABRT); }},
        {"gives up", [] { checked_work(), exit(5); }},
        {"child polls for ever", [] { with_a_child(poll_for_ever, true); }},
        {"child faults unnoticed", [] { with_a_child(fault_unnoticed); }},
        {"child crashes", [] { with_a_child([] { raise(SIGSEGV); }); }},
        {"child gives up", [] { with_a_child([] { exit(3); }); }},
        {"child succeeds", [] { with_a_child([] { _exit(0); }); }},
        {"child starts a program", [] { with_a_child([] { execl("/bin/true", "true", nullptr); }); }},
        {"child fails in a call", [] { with_a_child([] { exit(hipSetDevice(99) != hipSuccess); }); }},
        {"launched child crashes", [] { launch_a_child(-1); }},
        {"launched child succeeds", [] { launch_a_child(0); }},
        {"child traps", [] { with_a_child([] { trap<<<1, 1>>>(), exit(hipDeviceSynchronize() != hipSuccess); }); }},
        {"slow kernel", slow_kernel},
        {"released by the CPU", released_by_the_cpu},
    }.at(argv[1])();
}
