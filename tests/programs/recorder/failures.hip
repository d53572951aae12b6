// Calls that fail, and a kernel that faults. The tests find lines by the comments at their ends.
#include <thread>

#include "../common.h"

[[gnu::noinline]] void choose(int device) {
    GIVES(hipSetDevice(device), hipErrorInvalidDevice);  // chooses
}

inline void ask_nowhere() {
    GIVES(hipGetDevice(nullptr), hipErrorInvalidValue);  // asks
}

void fail_alike() {
    for (volatile int round = 0; round < 3; round = round + 1) choose(99);  // repeats
}

int main(int argc, char** argv) {
    int count;
    CHECK(hipGetDeviceCount(&count));
    CHECK(hipSetDevice(count - 1));
    int* data;
    CHECK(hipMalloc(&data, 8 << 20));  // allocates
    for (int round = 0; round < argc + 1; round++) mix<<<1, N>>>(data, data, 1);  // launches
    CHECK(hipFree(data));  // frees
    if (argc > 1) {
        printf("%p\n", data + (1 << 20));
        fflush(stdout);
        mix<<<1, N>>>(data + (1 << 20), data + (1 << 20), 1);
        puts(hipGetErrorName(hipDeviceSynchronize()));
        return 1;
    }
    for (volatile int round = 0; round < 2; round = round + 1) std::thread(fail_alike).join();
    ask_nowhere();  // inlines
}
