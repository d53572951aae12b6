// behind_gates CASE
// Work on host memory behind a wait for a value or a host function. A replay does not sleep as the program does, so the
// GPU is elsewhere when it comes to the same call.
#include <string>

#include "../common.h"
#include "../take_time.h"

// A kernel writes the source of an earlier copy, which no wait has shown to have finished.
void source(int* shared) {
    int *word = upload(0), *copied = upload(1), *other = upload(2);
    hipStream_t stream = new_stream();
    take_time(200, stream);
    CHECK(hipStreamWaitValue32(stream, word, 0, hipStreamWaitValueEq));
    CHECK(hipMemcpyAsync(copied, shared, BYTES, hipMemcpyHostToDevice, stream));
    mix<<<1, N, 0, stream>>>(shared, copied, 1);
    usleep(500000);
    mix<<<1, N, 0, stream>>>(other, other, 2);
    CHECK(hipStreamSynchronize(stream));
    show("copied", copied);
}

// HIP 7.2 starts a graph's second branch at once, unless it shares a hardware queue with the stream.
void branch(int* shared) {
    int* other = upload(2);
    hipStream_t stream = new_stream(), side = new_stream();
    hipEvent_t event = new_event();
    for (int round = 0; round < 3; round++) {
        hipGraphExec_t exec = instantiate(capture(stream, [&] {
            CHECK(hipEventRecord(event, stream));
            CHECK(hipStreamWaitEvent(side, event, 0));
            mix<<<1, N, 0, stream>>>(other, other, round);
            take_time(600, side);
            mix<<<1, N, 0, side>>>(shared, shared, round);
            CHECK(hipEventRecord(event, side));
            CHECK(hipStreamWaitEvent(stream, event, 0));
        }));
        take_time(1000, stream);
        CHECK(hipLaunchHostFunc(stream, [](void*) {}, nullptr));
        usleep(850000);
        CHECK(hipGraphLaunch(exec, stream));
        CHECK(hipStreamSynchronize(stream));
    }
}

int main(int, char** argv) {
    int* shared = pinned_ints();
    fill(shared, 3);
    argv[1] == std::string("source") ? source(shared) : branch(shared);
    print("shared", shared);
}
