// Host functions read results and write inputs in stream order, from a stream and as a graph's node.
// dump: hostFunction(
#include "common.h"

void increment(void* data) {
    usleep(20000);
    for (int i = 0; i < N; i++) ((int*)data)[i] += i;
}

int main() {
    hipStream_t stream = new_stream();
    int *data = upload(1), *staging = pinned_ints();
    auto through_host = [&](auto call_host) {
        CHECK(hipMemcpyAsync(staging, data, BYTES, hipMemcpyDeviceToHost, stream));
        call_host();
        CHECK(hipMemcpyAsync(data, staging, BYTES, hipMemcpyHostToDevice, stream));
        mix<<<1, N, 0, stream>>>(data, data, 1);
    };
    auto launch = [&] { CHECK(hipLaunchHostFunc(stream, increment, staging)); };
    through_host(launch);
    through_host([&] { CHECK(hipStreamAddCallback(stream, [](hipStream_t, hipError_t, void* data) { increment(data); }, staging, 0)); });

    hipGraph_t graph = capture(stream, [&] { through_host(launch); });
    hipGraphNode_t nodes[4];
    size_t count = 4;
    hipHostNodeParams params;
    CHECK(hipGraphGetNodes(graph, nodes, &count));
    CHECK(hipGraphHostNodeGetParams(nodes[1], &params));
    EXPECT(params.fn == increment && params.userData == staging);
    hipGraphExec_t exec = instantiate(graph);
    for (int i = 0; i < 3; i++) CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
    show("data", data);
}
