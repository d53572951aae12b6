// Threads get each other's addresses while those are still being freed, and a reset frees everything with no call for it.
// not in report: translated
#include <thread>

#include "common.h"

void work(int id) {
    hipStream_t stream = id % 2 ? new_stream() : nullptr;
    for (int round = 0; round < 8; round++) {
        int count = (id + round) % 3 ? N : 1 << 19, *device = device_ints(count), *pinned = pinned_ints();
        fill(pinned, id + round);
        CHECK(hipMemcpyAsync(device, pinned, BYTES, hipMemcpyHostToDevice, stream));
        mix<<<1, N, 0, stream>>>(round % 2 ? pinned : device, device, round);
        if (round % 2 == 0) CHECK(hipMemcpyAsync(pinned, device, BYTES, hipMemcpyDeviceToHost, stream));
        CHECK(hipFree(device));
        EXPECT(pinned[0] == (id + round) * 3000 + round);
        CHECK(hipHostFree(pinned));
    }
}

int main() {
    for (int life = 0; life < 2; life++) {
        int *left_over = upload(life), *pinned = pinned_ints();
        mix<<<1, N>>>(pinned, left_over, 1);
        std::thread threads[4];
        for (int id = 0; id < 4; id++) threads[id] = std::thread(work, id);
        for (auto& thread : threads) thread.join();
        print("pinned", pinned);
        CHECK(hipDeviceReset());
    }
}
