// Failed calls fail again in the same way, and bad pointers get HIP's error and no crash of the recorder's.
// dump: = hipErrorOutOfMemory
// dump: hipMemcpy(dst=dev1+128
// doctor: double-free
// doctor: out-of-bounds-copy
#include "common.h"

int main() {
    int *data = upload(1), *freed = device_ints(), host[2 * N] = {};
    void* huge;
    GIVES(hipMalloc(&huge, size_t(1) << 50), hipErrorOutOfMemory);
    GIVES(hipGetLastError(), hipErrorOutOfMemory);
    GIVES(hipMemcpy(data + N / 2, host, BYTES, hipMemcpyHostToDevice), hipErrorInvalidValue);
    GIVES(hipMemcpy(data, host, size_t(1) << 40, hipMemcpyHostToDevice), hipErrorInvalidValue);
    GIVES(hipMemcpy(host, data, 2 * BYTES, hipMemcpyDeviceToHost), hipErrorInvalidValue);
    GIVES(hipMemset(data, 0, BYTES + 1), hipErrorInvalidValue);
    EXPECT(hipMemcpy2DFromArray(host, 8, nullptr, 0, 0, 4, size_t(1) << 40, hipMemcpyDeviceToHost) != hipSuccess);
    GIVES(hipMalloc((void**)nullptr, 4), hipErrorInvalidValue);
    CHECK(hipFree(freed));
    GIVES(hipFree(freed), hipErrorInvalidValue);
    GIVES(hipFree(host), hipErrorInvalidValue);
    EXPECT(hipLaunchKernel((void*)nullptr, dim3(1), dim3(1), (void**)8, 0, nullptr) != hipSuccess);
    hipModule_t module;
    EXPECT(hipModuleLoad(&module, "/no/such/file") != hipSuccess);
    mix<<<1, 5000>>>(data, data, 1);
    puts(hipGetErrorName(hipGetLastError()));
    mix<<<1, N>>>(data, data, 1);
    show("data", data);
}
