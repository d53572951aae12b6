// Calls that fail, and what a program can do about it. The first argument chooses the failure, and the second the end.
#include <signal.h>

#include <map>
#include <string>

#include "../common.h"

int* data;

void compute(hipStream_t stream = nullptr) {
    mix<<<1, N, 0, stream>>>(data, data, 1);
    CHECK(hipStreamSynchronize(stream));
}

bool is_pinned(void* memory) {
    unsigned flags;
    return hipHostGetFlags(&flags, memory) == hipSuccess;
}

// The graph of a step that allocates, which no capture allows. It is null.
hipGraph_t try_to_capture(hipStream_t stream) {
    hipGraph_t graph = nullptr;
    void* scratch;
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    GIVES(hipMalloc(&scratch, BYTES), hipErrorStreamCaptureUnsupported);
    mix<<<1, N, 0, stream>>>(data, data, 1);
    GIVES(hipStreamEndCapture(stream, &graph), hipErrorStreamCaptureInvalidated);
    (void)hipGetLastError();
    return graph;
}

void probe_memory() {
    void* cache;
    GIVES(hipMalloc(&cache, size_t(1) << 42), hipErrorOutOfMemory);
    (void)hipGetLastError();
}

const std::map<std::string, void (*)()> FAILURES = {
    {"none", [] {}},
    {"question", [] { EXPECT(!is_pinned(&data) && hipGetLastError()); }},
    {"unchecked-question", [] { EXPECT(!is_pinned(&data)); }},
    {"question-then-work", [] {
         EXPECT(!is_pinned(&data) && hipGetLastError());
         compute();
     }},
    {"memory", probe_memory},
    {"memory-then-work", [] { probe_memory(), compute(); }},
    {"capture", [] { try_to_capture(new_stream()); }},
    {"capture-then-work", [] {
         for (int step = 0; step < 3; step++) try_to_capture(new_stream()), compute(new_stream());
     }},
    {"overlooked-capture", [] {
         hipStream_t stream = new_stream();
         hipGraphExec_t exec = nullptr;
         (void)hipGraphInstantiateWithFlags(&exec, try_to_capture(stream), 0);
         (void)hipGraphLaunch(exec, stream);
         show("data", data);
     }},
    {"unchecked-launch", [] {
         mix<<<1, 1 << 20>>>(data, data, 1);
         compute();
     }},
};

int main(int, char** argv) {
    data = upload(1);
    compute();
    FAILURES.at(argv[1])();
    std::string end = argv[2];
    if (end == "crash") raise(SIGSEGV);
    if (end == "abort") abort();
    return end == "fail";
}
