// An allocator that announces its tensors. The argument chooses a mistake, or a correct habit that looks like one.
#include <cstdint>
#include <string>

#include "../../../include/hiptape_tensors.h"
#include "../common.h"

char* pool;
constexpr size_t POOL = 8 << 20;
const int64_t SHAPE[] = {8, 8};

// A macro, so that each tensor has a line of its own.
#define CUT(name, offset)                \
    int* name = (int*)(pool + (offset)); \
    if (announces) hiptapeTensorAllocated(name, BYTES, "i32", SHAPE, 2, "cut")

struct Table {
    int* pointers[2];
};
struct Options {
    long count;
    int* unused;
};

__global__ void store(int* out, int index) { out[index] = -7; }
__global__ void clear(int* begin, int* end) { begin[threadIdx.x] = end - begin; }
__global__ void from_table(Table table) { table.pointers[0][threadIdx.x] = table.pointers[1][threadIdx.x]; }
__global__ void with_options(int* out, Options options) { out[threadIdx.x] = options.count; }
__global__ void through(int** table) { table[0][threadIdx.x] = 5; }

int main(int argc, char** argv) {
    std::string habit = argc > 1 ? argv[1] : "";
    bool announces = habit.rfind("silent", 0) != 0;
    int host[2 * N];
    int* pinned;
    fill(host, 1, 2 * N);
    hipStream_t one, two;
    CHECK(hipStreamCreateWithFlags(&one, hipStreamNonBlocking));
    CHECK(hipStreamCreateWithFlags(&two, hipStreamNonBlocking));
    CHECK(hipHostMalloc(&pinned, BYTES));
    CHECK(hipMalloc(&pool, POOL));
    CUT(a, 0);
    CUT(b, BYTES);  // b is cut
    CUT(c, 2 * BYTES);
    CHECK(hipMemset(pool, 0, POOL));
    CHECK(hipMemcpy(a, host, BYTES, hipMemcpyHostToDevice));
    mix<<<1, N>>>(b, a, 1);
    mix<<<1, N>>>(c, b, 2);
    CHECK(hipDeviceSynchronize());

    if (habit.rfind("freed-", 0) == 0) hiptapeTensorFreed(b);  // b is freed
    if (habit == "freed-kernel") mix<<<1, N>>>(c, b, 3);       // b is used
    if (habit == "freed-copy") CHECK(hipMemcpy(host, b + 4, 16, hipMemcpyDeviceToHost));
    if (habit == "freed-table") from_table<<<1, N>>>({{c, b}});
    if (habit == "freed-member") with_options<<<1, N>>>(c, {1, b});
    if (habit == "freed-neighbour") clear<<<1, N>>>(a, a + N);
    if (habit == "freed-released") {
        hiptapeTensorReleased(b);
        mix<<<1, N>>>(c, b, 3);
    }
    if (habit == "freed-reused") {
        CUT(again, BYTES);
        mix<<<1, N>>>(again, a, 3);
    }
    if (habit.rfind("graph-", 0) == 0) {
        hipGraph_t graph;
        hipGraphExec_t exec;
        CHECK(hipStreamBeginCapture(one, hipStreamCaptureModeGlobal));
        CUT(scratch, 3 * BYTES);
        mix<<<1, N, 0, one>>>(scratch, b, 3);
        mix<<<1, N, 0, one>>>(c, scratch, 4);
        hiptapeTensorFreed(scratch);
        CHECK(hipStreamEndCapture(one, &graph));
        CHECK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
        if (habit == "graph-input") hiptapeTensorFreed(b);
        CHECK(hipGraphLaunch(exec, one));
    }

    if (habit == "long-copy") CHECK(hipMemcpy(a, host, BYTES + 8, hipMemcpyHostToDevice));
    if (habit == "long-fill") CHECK(hipMemset(c + 1, 0, BYTES));
    if (habit == "two-at-once") CHECK(hipMemcpy(a, host, 2 * BYTES, hipMemcpyHostToDevice));
    if (habit == "long-store") store<<<1, 1>>>(a, N + 2);
    if (habit == "last-store") store<<<1, 1>>>(a, N - 1);
    if (!announces) {
        CHECK(hipMemcpy(c, host, BYTES, hipMemcpyHostToDevice));
        store<<<1, 1>>>(b, habit == "silent-overrun" ? N + 2 : N - 1);
        mix<<<1, N>>>(c, c, 3);
    }
    if (habit == "pointer-table") {
        CHECK(hipMemcpy(a, &b, sizeof b, hipMemcpyHostToDevice));
        through<<<1, N>>>((int**)a);
    }

    if (habit == "race" || habit == "halves") {
        fill(pinned, 2);
        mix<<<1, N / 2, 0, one>>>(c, a, 3);
        CHECK(hipMemcpyAsync(a + N / 2, pinned, BYTES / 2, hipMemcpyHostToDevice, two));
        CHECK(hipDeviceSynchronize());
        if (habit == "halves") mix<<<1, N / 2, 0, one>>>(c, a + N / 2, 3);
    }
    if (habit.rfind("reuse-", 0) == 0) {
        mix<<<1, N, 0, one>>>(c, b, 3);
        hiptapeTensorFreed(b);
        if (habit == "reuse-after-wait") CHECK(hipStreamSynchronize(one));
        CUT(again, BYTES);
        mix<<<1, N, 0, two>>>(again, a, 4);
    }
    if (habit == "out-of-memory") {
        hiptapeTensorAllocated(pool + (1 << 20), 2 << 20, nullptr, nullptr, 0, nullptr);  // the large one
        void* more;
        return hipMalloc(&more, 1ull << 44) != hipSuccess;
    }

    CHECK(hipDeviceSynchronize());
    CHECK(hipMemcpy(host, c, BYTES, hipMemcpyDeviceToHost));
    print("c", host);
    CHECK(hipFree(pool));
}
