// llama.cpp captures each token anew, and updates one executable graph. Ignoring that repeats the first token for ever.
// dump: hipGraphExecUpdate(
#include "common.h"

int main() {
    hipStream_t stream = new_stream();
    int *data = upload(1), *outputs = pinned_ints(3 * N);
    hipGraphExec_t exec = nullptr;
    for (int token = 0; token < 3; token++) {
        hipGraph_t graph = capture(stream, [&] {
            mix<<<1, N, 0, stream>>>(data, data, token);
            CHECK(hipMemcpyAsync(outputs + token * N, data, BYTES, hipMemcpyDeviceToHost, stream));
        });
        hipGraphNode_t culprit;
        hipGraphExecUpdateResult result;
        if (exec) CHECK(hipGraphExecUpdate(exec, graph, &culprit, &result));
        else exec = instantiate(graph);
        CHECK(hipGraphLaunch(exec, stream));
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipGraphDestroy(graph));
    }
    print("outputs", outputs, 3 * N);
}
