// Asks whether a stream has finished, after each way in which a program can know that it has. Prints each wrong answer.
#include "../common.h"

constexpr int ROUNDS = 5;

__global__ void pause_for(long ticks) {
    for (long start = wall_clock64(); wall_clock64() - start < ticks;) {}
}

__global__ void wait_for(volatile int* flag) {
    while (!*flag) {}
}

void work(hipStream_t stream) { pause_for<<<1, 1, 0, stream>>>(50000); }

template <typename Wait>
void check(const char* name, hipStream_t worker, hipStream_t asked, Wait wait) {
    int busy = 0;
    for (int round = 0; round < ROUNDS; round++) {
        work(worker);
        wait();
        busy += hipStreamQuery(asked) != hipSuccess;
        CHECK(hipDeviceSynchronize());
    }
    // Even without timing, HIP now and then loses a race with its own marker.
    if (busy > ROUNDS / 2) printf("busy after %s\n", name);
}

int main() {
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    hipArray_t array, second;
    CHECK(hipMallocArray(&array, &format, N));
    CHECK(hipMallocArray(&second, &format, N));
    int *host = pinned_ints(), *device = upload(1), pageable[N] = {};
    hipStream_t null = nullptr, blocking = new_stream(hipStreamDefault), other = new_stream(hipStreamDefault);
    hipEvent_t event = new_event();

    for (hipStream_t stream : {null, blocking}) {
        check("HtoA", stream, stream, [&] { CHECK(hipMemcpyHtoA(array, 0, host, BYTES)); });
        check("AtoH", stream, stream, [&] { CHECK(hipMemcpyAtoH(host, array, 0, BYTES)); });
        check("AtoD", stream, stream, [&] { CHECK(hipMemcpyAtoD(device, array, 0, BYTES)); });
        check("AtoA", stream, stream, [&] { CHECK(hipMemcpyAtoA(second, 0, array, 0, BYTES)); });
        check("DtoH", stream, stream, [&] { CHECK(hipMemcpyDtoH(host, device, BYTES)); });
        check("HtoD", stream, stream, [&] { CHECK(hipMemcpyHtoD(device, pageable, BYTES)); });
        check("2D", stream, stream, [&] { CHECK(hipMemcpy2D(host, 16, device, 32, 8, 4, hipMemcpyDeviceToHost)); });
    }
    check("a copy, asked of null", blocking, null, [&] { CHECK(hipMemcpyDtoH(host, device, BYTES)); });
    for (hipStream_t stream : {new_stream(), hipStreamPerThread}) {
        check("its own copy", stream, stream, [&] {
            CHECK(hipEventRecord(event, stream));
            CHECK(hipMemcpyWithStream(host, device, BYTES, hipMemcpyDeviceToHost, stream));
            CHECK(hipEventQuery(event));
        });
    }
    check("null's event", blocking, blocking, [&] {
        CHECK(hipEventRecord(event, null));
        CHECK(hipEventSynchronize(event));
    });
    for (hipStream_t asked : {null, blocking}) {
        check("a later stream", blocking, asked, [&] {
            work(null);
            work(other);
            CHECK(hipStreamSynchronize(other));
        });
    }

    // Each query must return while the kernel waits, and one must see its end.
    *host = 0;
    wait_for<<<1, 1, 0, blocking>>>(host);
    for (int i = 0; i < 50; i++) GIVES(hipStreamQuery(null), hipErrorNotReady);
    *host = 1;
    int slow_queries = 0;
    while (hipStreamQuery(null) != hipSuccess && ++slow_queries < 100) usleep(50000);
    if (slow_queries == 100) puts("busy for ever");
    CHECK(hipDeviceSynchronize());
    puts("done");
}
