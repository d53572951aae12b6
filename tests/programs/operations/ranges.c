// Labels its work with roctx. With an argument, it then waits for a stream that stays blocked until stdin ends.
#include <hip/hip_runtime_api.h>
#include <pthread.h>
#include <roctracer/roctx.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) \
    if (call) exit(1)

static void* stop(void* range) {
    roctxRangeStop(*(roctx_range_id_t*)range);
    return NULL;
}

static void wait_for_stdin(void*) {
    while (getchar() != EOF) {}
}

int main(int argc, char**) {
    unsigned char *device, result[256];
    hipStream_t stream;
    pthread_t other;
    CHECK(hipMalloc((void**)&device, sizeof result) || hipStreamCreate(&stream));
    // These two overlap without nesting, and another thread ends the first.
    roctx_range_id_t prefetch = roctxRangeStartA("prefetch"), checkpoint = 0;
    roctxRangePushA("epoch");
    for (int step = 0; step < 2; step++) {
        roctxRangePushA(step ? "step 1" : "step 0");
        CHECK(hipMemsetAsync(device, step + 1, sizeof result, stream) || hipStreamSynchronize(stream));
        printf("level %d\n", roctxRangePop());
        if (!step) checkpoint = roctxRangeStartA("checkpoint");
    }
    CHECK(pthread_create(&other, NULL, stop, &prefetch) || pthread_join(other, NULL));
    roctxMarkA("=loss \"fell\"\n\033[31m");
    CHECK(hipMemcpy(result, device, sizeof result, hipMemcpyDeviceToHost));
    roctxRangeStop(checkpoint);
    roctxRangePop();
    printf("%d, and %d from a pop too many\n", result[255], roctxRangePop());
    roctxRangePushA("never popped");
    if (argc > 1) CHECK(hipMemsetAsync(device, 0, sizeof result, stream) || hipLaunchHostFunc(stream, wait_for_stdin, NULL));
    CHECK(hipStreamSynchronize(stream));
}
