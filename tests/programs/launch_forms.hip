// Every way to launch a kernel, and arguments whose size does not fit in 16 bits.
#include <hip/hip_ext.h>

#include "common.h"

struct Large {
    static constexpr int COUNT = 17000;
    int values[COUNT];
};

__global__ void add_large(int* data, Large large) { data[threadIdx.x] += large.values[Large::COUNT - 1] * threadIdx.x; }

int main() {
    int *data = upload(1), salt = 0;
    void* args[] = {&data, &data, &salt};
    hipFunction_t function;
    hipEvent_t done = new_event();
    CHECK(hipGetFuncBySymbol(&function, (void*)mix));
    CHECK(hipLaunchKernel((void*)mix, 1, N, args, 0, nullptr));
    salt++;
    CHECK(hipExtLaunchKernel((void*)mix, 1, N, args, 0, nullptr, nullptr, done, 0));
    salt++;
    // It counts work-items, not blocks.
    CHECK(hipExtModuleLaunchKernel(function, N, 1, 1, N, 1, 1, 0, nullptr, args, nullptr));
    salt++;
    CHECK(hipLaunchCooperativeKernel((void*)mix, 1, N, args, 0, nullptr));
    salt++;
    CHECK(hipModuleLaunchCooperativeKernel(function, 1, 1, 1, N, 1, 1, 0, nullptr, args));
    salt++;
    CHECK(hipConfigureCall(1, N));
    for (int i = 0; i < 3; i++) CHECK(hipSetupArgument(args[i], i < 2 ? 8 : 4, 8 * i));
    CHECK(hipLaunchByPtr((void*)mix));
#if HIP_VERSION_MAJOR >= 7
    salt++;
    hipLaunchAttribute attribute = {hipLaunchAttributeCooperative};
    hipLaunchConfig_t config = {1, N, 0, nullptr, nullptr, 0};
    CHECK(hipLaunchKernelExC(&config, (void*)mix, args));
    salt++;
    attribute.val.cooperative = 1;
    HIP_LAUNCH_CONFIG driver_config = {1, 1, 1, N, 1, 1, 0, nullptr, &attribute, 1};
    CHECK(hipDrvLaunchKernelEx(&driver_config, function, args, nullptr));
#endif
    Large large;
    fill(large.values, 2, Large::COUNT);
    add_large<<<1, N>>>(data, large);
    CHECK(hipGetLastError());
    show("data", data);
}
