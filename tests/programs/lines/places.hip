// Calls HIP from many kinds of place. Just before each call, on its line, it prints the function and the line.
#include <miopen/miopen.h>
#include <ucontext.h>

#include <functional>
#include <thread>

#include "../common.h"

#define HERE(name) printf("%s %d\n", name, __LINE__)

template <class T> __global__ void set(T* out, T value) { out[threadIdx.x] = value; }
extern "C" __global__ void clear(int* out) { out[threadIdx.x] = 0; }

// In library.c, which has no line tables.
extern "C" int clear_with_room(int* data, int room);
extern "C" int clear_from_below(int* data, int room);

int* data;

inline void launch_inlined() {
    HERE("hipLaunchKernel"); mix<<<1, N>>>(data, data, 2);
}

void in_coroutine() {
    HERE("hipMemsetAsync"); CHECK(hipMemsetAsync(data, 0, BYTES));
}

int main() {
    HERE("hipMalloc"); CHECK(hipMalloc(&data, BYTES));
    for (volatile int round = 0; round < 3; round = round + 1) {
        HERE("hipLaunchKernel"); mix<<<1, N>>>(data, data, 1);
        HERE("hipLaunchKernel"); mix<<<1, N>>>(data, data, 1);
        HERE("hipLaunchKernel"); set<<<1, N>>>(data, 7);
        HERE("hipLaunchKernel"); clear<<<1, N>>>(data);
        HERE("hipLaunchKernel"); hipLaunchKernelGGL(mix, 1, N, 0, 0, data, data, 3);
        launch_inlined();
        HERE("hipDeviceSynchronize"); std::function<hipError_t()>{hipDeviceSynchronize}();
    }
    // Some of these reach HIP at the same depth, with the other's return addresses still lying on the stack.
    for (int room = 0; room < 1024; room += 16) {
        HERE("hipMemsetAsync"); clear_from_below(data, 16);
        HERE("hipMemsetAsync"); clear_with_room(data, room);
    }
    std::thread([] { HERE("hipStreamSynchronize"); CHECK(hipStreamSynchronize(0)); }).join();

    static char stack[1 << 20];
    ucontext_t home, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = {stack, 0, sizeof stack};
    coroutine.uc_link = &home;
    makecontext(&coroutine, in_coroutine, 0);
    swapcontext(&home, &coroutine);

    miopenTensorDescriptor_t descriptor;
    HERE("miopenCreateTensorDescriptor"); miopenCreateTensorDescriptor(&descriptor);
    int host[N];
    HERE("hipMemcpy"); CHECK(hipMemcpy(host, data, BYTES, hipMemcpyDeviceToHost));
    HERE("hipFree"); CHECK(hipFree(data));
}
