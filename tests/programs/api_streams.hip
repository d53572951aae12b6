// Streams and events of every kind, what can be asked of them, values that a stream writes, and steering a capture.
// not on the cpu: shared with another process
#include <sys/wait.h>

#include "common.h"

void attributes(int* data) {
    hipStream_t urgent, masked;
    unsigned flags, mask[8] = {3};
    unsigned long long id;
    int number;
    hipStreamAttrValue value = {};
    CHECK(hipStreamCreateWithPriority(&urgent, hipStreamNonBlocking, -1));
    CHECK(hipExtStreamCreateWithCUMask(&masked, 1, mask));
    CHECK(hipExtStreamGetCUMask(masked, 8, mask));
    CHECK(hipStreamGetFlags(urgent, &flags));
    CHECK(hipStreamGetPriority(urgent, &number));
    CHECK(hipStreamGetDevice(urgent, &number));
    CHECK(hipStreamGetId(urgent, &id));
    EXPECT(flags == hipStreamNonBlocking && hipGetStreamDeviceId(urgent) == number);
    value.syncPolicy = hipSyncPolicyYield;
    CHECK(hipStreamSetAttribute(urgent, hipStreamAttributeSynchronizationPolicy, &value));
    CHECK(hipStreamCopyAttributes(masked, urgent));
    value = {};
    CHECK(hipStreamGetAttribute(masked, hipStreamAttributeSynchronizationPolicy, &value));
    EXPECT(value.syncPolicy == hipSyncPolicyYield);

    hipEvent_t done;
    CHECK(hipEventCreateWithFlags(&done, hipEventDisableTiming));
    mix<<<1, N, 0, urgent>>>(data, data, 1);
    CHECK(hipEventRecordWithFlags(done, urgent, hipEventRecordDefault));
    CHECK(hipStreamWaitEvent(masked, done, 0));
    mix<<<1, N, 0, masked>>>(data, data, 2);
    show("across streams", data);
    CHECK(hipEventDestroy(done));
    CHECK(hipStreamDestroy(urgent));
    CHECK(hipStreamDestroy(masked));
}

// Only another process may open an exported event. It must be forked before HIP starts.
void exported_event() {
    int channel[2], status;
    hipEvent_t event;
    hipIpcEventHandle_t handle;
    EXPECT(pipe(channel) == 0);
    if (fork() == 0) {
        EXPECT(read(channel[0], &handle, sizeof handle) == sizeof handle);
        CHECK(hipIpcOpenEventHandle(&event, handle));
        CHECK(hipEventSynchronize(event));
        exit(0);
    }
    CHECK(hipEventCreateWithFlags(&event, hipEventInterprocess | hipEventDisableTiming));
    CHECK(hipIpcGetEventHandle(&handle, event));
    CHECK(hipEventRecord(event, nullptr));
    EXPECT(write(channel[1], &handle, sizeof handle) == sizeof handle);
    EXPECT(wait(&status) > 0 && status == 0);
    CHECK(hipEventDestroy(event));
}

void values(int* data) {
    hipStream_t stream = new_stream(0);
    CHECK(hipStreamWriteValue32(stream, data, 7, 0));
    CHECK(hipStreamWriteValue64(stream, data + 2, 8ull << 32 | 9, 0));
    CHECK(hipStreamWaitValue32(stream, data, 7, hipStreamWaitValueEq));
    CHECK(hipStreamWaitValue64(stream, data + 2, 9, hipStreamWaitValueGte));
    hipStreamBatchMemOpParams batch[2] = {};
    batch[0].writeValue = {hipStreamMemOpWriteValue32, data + 4, {10}};
    batch[1].waitValue = {hipStreamMemOpWaitValue32, data + 4, {10}, hipStreamWaitValueEq};
    // HIP 7.2 refuses every batch.
    puts(hipGetErrorName(hipStreamBatchMemOp(stream, 2, batch, 0)));
    show("written", data);
}

// As PyTorch and CUB do, it adds a node of its own to the graph that is being captured.
void steered_capture(int* data) {
    hipStream_t stream = new_stream(0);
    hipGraph_t graph, capturing;
    hipGraphNode_t first, added;
    const hipGraphNode_t* tail;
    hipStreamCaptureStatus status;
    hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
    unsigned long long id;
    size_t count;
    hipMemsetParams fives = {data, sizeof(int), 1, 0, 5, 4};
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipGraphAddMemsetNode(&first, graph, nullptr, 0, &fives));
    CHECK(hipThreadExchangeStreamCaptureMode(&mode));
    CHECK(hipStreamBeginCaptureToGraph(stream, graph, &first, nullptr, 1, hipStreamCaptureModeGlobal));
    mix<<<1, N, 0, stream>>>(data, data, 3);
    CHECK(hipStreamIsCapturing(stream, &status));
    CHECK(hipStreamGetCaptureInfo(stream, &status, &id));
    CHECK(hipStreamGetCaptureInfo_v2(stream, &status, &id, &capturing, &tail, &count));
    fives.dst = data + 8;
    CHECK(hipGraphAddMemsetNode(&added, capturing, tail, count, &fives));
    CHECK(hipStreamUpdateCaptureDependencies(stream, &added, 1, hipStreamSetCaptureDependencies));
    mix<<<1, N, 0, stream>>>(data, data, 4);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphLaunch(instantiate(graph), stream));
    show("captured", data);
}

// HIP allocates the array of nodes, and no other call has named them.
void tail_of_a_fork(int* data) {
    hipStream_t stream = new_stream(0), other = new_stream();
    hipEvent_t fork = new_event(), join = new_event();
    hipGraph_t graph = capture(stream, [&] {
        CHECK(hipEventRecord(fork, stream));
        CHECK(hipStreamWaitEvent(other, fork, 0));
        mix<<<1, N / 2, 0, stream>>>(data, data, 5);
        mix<<<1, N / 2, 0, other>>>(data + N / 2, data + N / 2, 6);
        CHECK(hipEventRecord(join, other));
        CHECK(hipStreamWaitEvent(stream, join, 0));
        hipStreamCaptureStatus status;
        hipGraph_t capturing;
        hipGraphNode_t added;
        const hipGraphNode_t* tail;
        size_t count;
        CHECK(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &capturing, &tail, &count));
        EXPECT(count == 2);
        CHECK(hipGraphAddMemcpyNode1D(&added, capturing, tail, count, data, data + N / 2, 16, hipMemcpyDeviceToDevice));
        CHECK(hipStreamUpdateCaptureDependencies(stream, &added, 1, hipStreamSetCaptureDependencies));
    });
    CHECK(hipGraphLaunch(instantiate(graph), stream));
    show("joined", data);
}

int main() {
    exported_event();
    int* data = upload(1);
    attributes(data);
    values(data);
    steered_capture(data);
    tail_of_a_fork(data);
}
