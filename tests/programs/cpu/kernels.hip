// Mistakes inside kernels: `kernels NAME`. With `fixed` as a second argument, each is correct.
// A comment with a mistake's name marks the line that `check` must give.
#include "../../../include/hiptape_tensors.h"
#include "../common.h"

#include <cassert>
#include <map>
#include <string>

static bool fixed;

__device__ inline void put(int* out, int at, int value) {
    out[at] = value;  // overrun
}

__global__ void spread(int* out, int count) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) put(out, at, at);
}

__global__ void gather(int* out, const int* table, const int* ids) {
    out[threadIdx.x] = table[ids[threadIdx.x]];  // gather
}

__global__ void scatter(int* ring, const int* slots) {
    ring[slots[blockIdx.x] * N + threadIdx.x] = -7;  // neighbour
}

__global__ void planes(char* out, unsigned plane, bool is_wide) {
    long at = is_wide ? (long)blockIdx.x * plane : (int)(blockIdx.x * plane);
    out[at + threadIdx.x] = 1;  // wrapped
}

__global__ void staged(int* out) {
    extern __shared__ int stage[];
    stage[threadIdx.x] = threadIdx.x;  // small_shared
    __syncthreads();
    out[threadIdx.x] = stage[N - 1 - threadIdx.x];
}

__global__ void follow(int* out, int* const* table) {
    out[threadIdx.x] = table[0][threadIdx.x];  // dangling
}

__global__ void scale(float* out, float alpha, float beta) {
    out[threadIdx.x] = alpha + beta * out[threadIdx.x];  // unwritten
}

__global__ void accumulate(int* sums, const int* in) {
    atomicAdd(sums + threadIdx.x, in[threadIdx.x]);  // stale
}

__global__ void reverse(int* out, bool waits) {
    __shared__ int stage[256];
    stage[threadIdx.x] = threadIdx.x;
    if (waits) __syncthreads();
    out[threadIdx.x] = stage[255 - threadIdx.x];
}

// Waves can hand data over through a volatile flag, but only if the reader waits for it.
__global__ void hand_over(int* out, bool waits) {
    __shared__ int data, flag;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x == 0) {
        data = 7;
        __threadfence_block();
        *(volatile int*)&flag = 1;
    }
    if (threadIdx.x < warpSize) return;
    while (waits && !*(volatile int*)&flag) {}
    out[threadIdx.x] = *(volatile int*)&data;
}

__global__ void count_up(int* total, bool is_atomic) {
    if (threadIdx.x != 0) return;
    if (is_atomic) atomicAdd(total, 1);
    else *total += 1;  // lost_update
}

__global__ void split(int* out, int edge) {
    if (threadIdx.x < edge) {
        asm volatile("s_barrier ; one");
    } else {
        asm volatile("s_barrier ; other");
    }
    out[threadIdx.x] = 1;
}

__global__ void await(int* flag) {
    while (!__hip_atomic_load(flag + 3, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {}
}

__global__ void insist(const int* in, int most) { assert(in[threadIdx.x] < most); }

// What tuned kernels do, and is no mistake.
struct Padded {
    char tag;
    int value;
};

__global__ void habits(int* out, const int* in, int count, Padded* copy, const Padded* original, int* flag) {
    int value = __builtin_nontemporal_load(in + threadIdx.x);
    asm volatile("" : "+v"(value));
    out[threadIdx.x] = threadIdx.x < count ? value : 0;
    if (threadIdx.x == 0) *(long*)(copy + blockIdx.x) = *(const long*)original;
    *flag = 1;
}

__global__ void set_members(Padded* padded) { padded->tag = 1, padded->value = 2; }

struct Pool {
    int* next = device_ints(1 << 18);

    int* take(int count) {
        next += count;
        return announce(next - count, count);
    }

    static int* announce(int* start, int count) {
        const int64_t shape[] = {count};
        hiptapeTensorAllocated(start, count * sizeof(int), "i32", shape, 1, "take");
        return start;
    }
};

static int* cleared(int count = N) {
    int* device = device_ints(count);
    CHECK(hipMemset(device, 0, count * sizeof(int)));
    return device;
}

template <class T, size_t COUNT> static T* with(void* device, T const (&values)[COUNT]) {
    CHECK(hipMemcpy(device, values, sizeof values, hipMemcpyHostToDevice));
    return (T*)device;
}

static hipGraphExec_t capture(hipStream_t stream, int* out, const int* in) {
    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    mix<<<1, N, 0, stream>>>(out, in, 1);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    return exec;
}

static const std::map<std::string, void (*)()> MISTAKES = {
    {"overrun", [] {
         int* out = device_ints(100);
         for (int round = 0; round < 3; round++) spread<<<2, N>>>(out, fixed ? 100 : 102);
         show("out", out);
     }},
    {"gather", [] {
         int ids[N] = {}, *out = device_ints();
         ids[5] = fixed ? N - 1 : N;
         gather<<<1, N>>>(out, upload(1), with(device_ints(), ids));
         show("out", out);
     }},
    {"neighbour", [] {
         Pool pool;
         int *ring = pool.take(2 * N), *weights = upload(1, pool.take(N));
         scatter<<<2, N>>>(ring, with(pool.take(2), {0, fixed ? 1 : 2}));
         show("weights", weights);
     }},
    {"wrapped", [] {
         char* out;
         CHECK(hipMalloc(&out, 9ul << 28));
         planes<<<9, N>>>(out, 1 << 28, fixed);
         CHECK(hipDeviceSynchronize());
     }},
    {"small_shared", [] {
         int* out = device_ints();
         staged<<<1, N, fixed ? BYTES : BYTES - 4>>>(out);
         show("out", out);
     }},
    {"dangling", [] {
         int *out = device_ints(), *in = upload(1), **table = with(device_ints(), {in});
         if (!fixed) CHECK(hipFree(in));
         follow<<<1, N>>>(out, table);
         show("out", out);
     }},
    {"evicted", [] {
         Pool pool;
         hipStream_t stream = new_stream();
         int *in = upload(1, pool.take(N)), *out = pool.take(N);
         hipGraphExec_t exec = capture(stream, out, in);
         if (!fixed) {
             hiptapeTensorFreed(in);
             upload(2, Pool::announce(in, N - 1));
         }
         CHECK(hipGraphLaunch(exec, stream));
         CHECK(hipStreamSynchronize(stream));
         show("out", out);
     }},
    {"unwritten", [] {
         int* out = fixed ? cleared() : device_ints();
         scale<<<1, N>>>((float*)out, 1, 0);
         show("out", out);
     }},
    {"stale", [] {
         Pool pool;
         int* sums = upload(1, pool.take(N));
         hiptapeTensorFreed(sums);
         Pool::announce(sums, N);
         if (fixed) CHECK(hipMemset(sums, 0, BYTES));
         accumulate<<<1, N>>>(sums, upload(2));
         show("sums", sums);
     }},
    {"no_barrier", [] {
         int* out = device_ints(256);
         reverse<<<1, 256>>>(out, fixed);
         show("out", out);
     }},
    {"only_volatile", [] {
         int* out = device_ints(256);
         hand_over<<<1, 256>>>(out, fixed);
         show("out", out + 128);
     }},
    {"lost_update", [] {
         int* total = cleared();
         count_up<<<4, N>>>(total, fixed);
         show("total", total);
     }},
    {"two_barriers", [] {
         int* out = device_ints(128);
         split<<<1, 128>>>(out, fixed ? 128 : 64);
         show("out", out);
     }},
    {"one_workspace", [] {
         int *in = upload(1), *room = device_ints(4 * N);
         for (int side = 0; side < 2; side++) {
             hipStream_t stream = new_stream();
             int* workspace = room + (fixed ? side * N : 0);
             mix<<<1, N, 0, stream>>>(workspace, in, side);
             mix<<<1, N, 0, stream>>>(room + (2 + side) * N, workspace, 0);
         }
         CHECK(hipDeviceSynchronize());
         show("out", room + 2 * N);
     }},
    {"endless", [] {
         int* flag = fixed ? upload(1) : cleared();
         await<<<1, 1>>>(flag);
         alarm(1);
         CHECK(hipDeviceSynchronize());
         alarm(0);
     }},
    {"assertion", [] {
         insist<<<1, N>>>(upload(0), fixed ? N : N - 1);
         CHECK(hipDeviceSynchronize());
     }},
    {"habits", [] {
         int *out = device_ints(), *flag = device_ints(1), in[N - 8] = {};
         Padded *original = (Padded*)device_ints(2), *copy = (Padded*)device_ints(4), host[2];
         set_members<<<1, 1>>>(original);
         habits<<<2, N>>>(out, with(device_ints(N - 8), in), N - 8, copy, original, flag);
         CHECK(hipMemcpy(host, copy, sizeof host, hipMemcpyDeviceToHost));
         show("out", out);
     }},
    {"huge", [] {
         int* out;
         CHECK(hipMalloc(&out, 192ul << 30));
         spread<<<1, N>>>(out + (40ul << 30), N);
         show("out", out + (40ul << 30));
     }},
};

int main(int argc, char** argv) {
    fixed = argc > 2;
    MISTAKES.at(argv[1])();
}
