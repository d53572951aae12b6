// Hands HIP each kind of argument that a made-up trace could turn against the replayer. The argument is a folder.
#include <string>

#include "../common.h"

__device__ int table[N];

static void nothing(void*) {}

int main(int, char** argv) {
    int* data = upload(1);
    hipStream_t stream = new_stream();
    CHECK(hipLaunchHostFunc(stream, nothing, data));
    CHECK(hipStreamAddCallback(stream, [](hipStream_t, hipError_t, void*) {}, data, 0));
    hipUserObject_t object;
    CHECK(hipUserObjectCreate(&object, data, nothing, 1, hipUserObjectNoDestructorSync));
    CHECK(hipUserObjectRelease(object, 1));

    hipGraph_t graph;
    hipGraphNode_t nodes[100];
    hipHostNodeParams host = {nothing, data};
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipGraphAddHostNode(nodes, graph, nullptr, 0, &host));
    CHECK(hipGraphLaunch(instantiate(graph), stream));
    CHECK(hipStreamSynchronize(stream));
    for (auto& node : nodes) CHECK(hipGraphAddEmptyNode(&node, graph, nullptr, 0));
    size_t count = 100;
    CHECK(hipGraphGetNodes(graph, nodes, &count));
    std::string dot = std::string(argv[1]) + "/graph.dot";
    CHECK(hipGraphDebugDotPrint(graph, dot.c_str(), 0));
    EXPECT(unlink(dot.c_str()) == 0);

    int rows[N];
    hipMemcpy3DParms copy = {};
    copy.srcPtr = make_hipPitchedPtr(data, 16, 16, 16);
    copy.dstPtr = make_hipPitchedPtr(rows, 16, 16, 16);
    copy.extent = make_hipExtent(16, 16, 1);
    copy.kind = hipMemcpyDeviceToHost;
    CHECK(hipMemcpy3D(&copy));
    void* variable;
    CHECK(hipGetSymbolAddress(&variable, HIP_SYMBOL(table)));
    CHECK(hipHostRegister(aligned_alloc(4096, 4096), 4096, 0));
    pinned_ints();
    mix<<<1, N>>>(data, data, 1);
    show("data", data);
}
