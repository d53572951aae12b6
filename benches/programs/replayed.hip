// replayed untouched MIB | replayed spins MILLISECONDS
// Programs whose replays could take far longer than they do.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <string>

void check(hipError_t status) {
    if (status != hipSuccess) exit(1);
}

__global__ void count(int* total) { ++*total; }

__global__ void count_once_told(int* total, volatile int* flag) {
    while (!*flag) {}
    ++*total;
}

int main(int, char** argv) {
    constexpr int ROUNDS = 5;
    bool spins = std::string(argv[1]) == "spins";
    int *total, *flag, result;
    check(hipMalloc(&total, spins ? sizeof result : atol(argv[2]) << 20));
    check(hipHostMalloc(&flag, sizeof *flag));
    check(hipMemset(total, 0, sizeof result));
    for (int round = 0; round < ROUNDS; round++) {
        if (spins) {
            *flag = 0;
            count_once_told<<<1, 1>>>(total, flag);
            usleep(1000 * atoi(argv[2]));
            *flag = 1;
        } else {
            count<<<1, 1>>>(total);
        }
        check(hipDeviceSynchronize());
    }
    check(hipMemcpy(&result, total, sizeof result, hipMemcpyDeviceToHost));
    return result != ROUNDS;
}
