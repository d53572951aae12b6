// One slow habit for each first argument. With `cured` as the second, the program that does the same work without it.
#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "../common.h"

constexpr int ROUNDS = 200;
bool is_cured;

// About a millisecond on the software GPU, for each 10,000 turns.
__global__ void spin(int* out, int turns) {
    float value = 1;
    for (int turn = 0; turn < turns; turn++) value = value * 0.5f + 1;
    out[threadIdx.x] = value;
}

void blocking_copy(int* data) {
    std::vector<int> pageable(8 * N);
    int* host = pageable.data();
    if (is_cured) CHECK(hipHostMalloc(&host, 8 * BYTES));
    hipStream_t streams[2];
    for (auto& stream : streams) CHECK(hipStreamCreate(&stream));
    for (int part = 0; part < 8; part++) {
        int* own = data + part * N;
        spin<<<1, N, 0, streams[part % 2]>>>(own, 50000);
        CHECK(hipMemcpyAsync(host + part * N, own, BYTES, hipMemcpyDeviceToHost, streams[part % 2]));  // blocking-copy
    }
    CHECK(hipDeviceSynchronize());
}

void frequent_sync(int* data) {
    int result;
    for (int round = 0; round < ROUNDS; round++) {
        spin<<<1, N>>>(data, is_cured ? 5000 : 10);
        if (!is_cured) CHECK(hipMemcpy(&result, data, sizeof result, hipMemcpyDeviceToHost));  // frequent-sync
    }
}

void small_copies(int* data) {
    std::vector<int> rows(ROUNDS * N);
    for (int step = 0; step < 6; step++) {
        if (is_cured) CHECK(hipMemcpy(data, rows.data(), ROUNDS * BYTES, hipMemcpyHostToDevice));
        for (int row = 0; row < ROUNDS && !is_cured; row++) {
            CHECK(hipMemcpy(data + row * N, &rows[row * N], BYTES, hipMemcpyHostToDevice));  // small-copies
        }
        spin<<<1, N>>>(data, 20000);
    }
}

void launch_bound(int* data) {
    for (int round = 0; round < (is_cured ? 10 : 10 * ROUNDS); round++) {
        spin<<<1, N>>>(data, is_cured ? 20000 : 1);  // launch-bound
        // As long as an interpreter might take.
        auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
        while (std::chrono::steady_clock::now() < until) {}
    }
}

void allocation_in_loop(int* data) {
    for (int round = 0; round < ROUNDS; round++) {
        int* scratch = data;
        if (!is_cured) CHECK(hipMalloc(&scratch, 64 << 20));  // allocation-in-loop
        spin<<<1, N>>>(scratch, is_cured ? 5000 : 10);
        if (!is_cured) CHECK(hipFree(scratch));
    }
}

int main(int argc, char** argv) {
    const std::map<std::string, void (*)(int*)> habits = {
        {"blocking-copy", blocking_copy}, {"frequent-sync", frequent_sync},
        {"small-copies", small_copies},   {"launch-bound", launch_bound},
        {"allocation-in-loop", allocation_in_loop},
    };
    is_cured = argc > 2;
    int* data;
    CHECK(hipMalloc(&data, ROUNDS * BYTES));
    habits.at(argv[1])(data);
    CHECK(hipFree(data));
}
