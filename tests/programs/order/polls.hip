// polls FLAG RESULT USE
// The CPU waits for each of two results by polling a flag.
// FLAG is set by a `value`, a `fill`, a `copy` or a `kernel`; or it is the result it`self`.
// RESULT comes by a `copy`, or a kernel stores it `direct`ly.
// USE: the program only `reads` the result, or `changes` it; or the first result is the `clock`.
#include <string>

#include "../common.h"

__global__ void put(int* at, int value, bool is_clock) {
    *at = is_clock ? int(wall_clock64()) | 1 : value;
    __threadfence_system();
}

int main(int, char** argv) {
    std::string flag_by = argv[1], result_by = argv[2], use = argv[3];
    int *device = device_ints(), *device_flag = device_ints(), *result = pinned_ints(1);
    int* flag = flag_by == "self" ? result : pinned_ints(1);
    hipStream_t stream = new_stream();
    *result = *flag = 0;
    for (int step = 1; step <= 2; step++) {
        int before = *flag;
        put<<<1, 1, 0, stream>>>(result_by == "direct" ? result : device, 10 * step, use == "clock" && step == 1);
        if (result_by == "copy") CHECK(hipMemcpyAsync(result, device, 4, hipMemcpyDeviceToHost, stream));
        if (flag_by == "value") CHECK(hipStreamWriteValue32(stream, flag, step, 0));
        if (flag_by == "fill") CHECK(hipMemsetAsync(flag, step, 1, stream));
        if (flag_by == "kernel" || flag_by == "copy") put<<<1, 1, 0, stream>>>(flag_by == "copy" ? device_flag : flag, step, false);
        if (flag_by == "copy") CHECK(hipMemcpyAsync(flag, device_flag, 4, hipMemcpyDeviceToHost, stream));
        while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) == before) usleep(100);
        usleep(2000);
        if (use == "changes") *result *= 2;
        printf("%d\n", *result);
    }
    CHECK(hipDeviceSynchronize());
}
