// One program that can be made to differ from itself in each way, chosen by its argument.
#include <thread>

#include "../common.h"

struct Job {
    int* data;
    int salt;
    int unused;
};

__global__ void through_table(int** table, Job job) { table[1][threadIdx.x] += job.data[threadIdx.x] + job.salt; }

// Its result differs from run to run, and only a later kernel's is read back.
__global__ void stamp(int* out) { out[threadIdx.x] += threadIdx.x == 4 ? wall_clock64() : 0; }

int main(int argc, char** argv) {
    auto is = [&](const char* variant) { return argc > 1 && !strcmp(argv[1], variant); };
    // The threads take their turns, and the numbers of their allocations, in either order.
    int turn = is("swapped");
    auto work = [&turn](int me) {
        while (__atomic_load_n(&turn, __ATOMIC_ACQUIRE) % 2 != me) usleep(100);
        int* own = upload(10 + me);
        mix<<<1, N>>>(own, own, me);
        int host[N];
        CHECK(hipMemcpy(host, own, BYTES, hipMemcpyDeviceToHost));
        __atomic_fetch_add(&turn, 1, __ATOMIC_RELEASE);
    };
    CHECK(hipInit(0));
    std::thread first(work, 0), second(work, 1);
    first.join(), second.join();

    int host[N], *in = device_ints(), *out = upload(2), *shared = pinned_ints(), **table;
    fill(host, 1);
    host[5] += is("upload");
    CHECK(hipMemcpy(in, host, BYTES, hipMemcpyHostToDevice));
    int* pointers[] = {in, is("table") ? in : out};
    CHECK(hipMalloc(&table, sizeof pointers));
    CHECK(hipMemcpy(table, pointers, sizeof pointers, hipMemcpyHostToDevice));
    if (is("call")) CHECK(hipMemset(out, 0, BYTES));
    through_table<<<1, N>>>(table, Job{is("member") ? out : in, 1});
    mix<<<1, is("block") ? N / 2 : N>>>(out, is("pointer") ? out : in, is("scalar") ? 8 : 7);
    while (hipStreamQuery(0) == hipErrorNotReady) usleep(100);
    for (int i = 0; i < N; i++) shared[i] = i + (i == 9 && is("shared"));
    mix<<<1, N>>>(shared, shared, 0);
    CHECK(hipDeviceSynchronize());
    if (is("clock")) stamp<<<1, N>>>(out);
    mix<<<1, N>>>(in, out, 0);
    show("in", in);
    return is("status") ? 3 : 0;
}
