// The program finds a captured node in each way that HIP offers, and sends that node's read-back to another buffer.
// HIP lists the nodes of a forked graph in another order than they were captured in.
#include <vector>

#include "../common.h"

using Nodes = std::vector<hipGraphNode_t>;

template <typename List>
Nodes listed(List list) {
    Nodes nodes(16);
    size_t count = nodes.size();
    CHECK(list(nodes.data(), &count));
    nodes.resize(count);
    return nodes;
}

int main() {
    int *data = upload(1), *sum = upload(2), *results[3] = {pinned_ints(), pinned_ints(), pinned_ints()};
    hipStream_t stream = new_stream(), side = new_stream();
    hipEvent_t event = new_event();
    for (int way = 0; way < 7; way++) {
        Nodes tail;
        // Two branches of a kernel and a copy. The side's is captured first, and joins last.
        hipGraph_t graph = capture(stream, [&] {
            CHECK(hipEventRecord(event, stream));
            CHECK(hipStreamWaitEvent(side, event, 0));
            mix<<<1, N, 0, side>>>(data, data, way);
            CHECK(hipMemcpyAsync(results[0], data, BYTES, hipMemcpyDeviceToHost, side));
            mix<<<1, N, 0, stream>>>(sum, sum, way);
            CHECK(hipMemcpyAsync(results[1], sum, BYTES, hipMemcpyDeviceToHost, stream));
            CHECK(hipEventRecord(event, side));
            CHECK(hipStreamWaitEvent(stream, event, 0));
            if (way == 0) {
                hipStreamCaptureStatus status;
                hipGraph_t captured;
                const hipGraphNode_t* nodes;
                size_t count;
                CHECK(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &captured, &nodes, &count));
                tail.assign(nodes, nodes + count);
            }
            mix<<<1, N, 0, stream>>>(sum, data, way);
        });
        if (way == 5) {
            hipGraph_t original = graph;
            CHECK(hipGraphClone(&graph, original));
            CHECK(hipGraphDestroy(original));
        }
        hipGraphNode_t starts[16];
        auto all = [&] { return listed([&](auto... list) { return hipGraphGetNodes(graph, list...); }); };
        auto ends = [&] { return listed([&](auto... list) { return hipGraphGetEdges(graph, starts, list...); }); };
        auto roots = [&] { return listed([&](auto... list) { return hipGraphGetRootNodes(graph, list...); }); };
        auto after = [&](auto node) { return listed([&](auto... list) { return hipGraphNodeGetDependentNodes(node, list...); }); };
        auto before = [&](auto node) { return listed([&](auto... list) { return hipGraphNodeGetDependencies(node, list...); }); };
        hipGraphNode_t sides_copy = way == 0   ? tail[1]
                                    : way == 1 ? after(roots()[0])[0]
                                    : way == 2 ? ends()[0]
                                    : way == 3 ? before(after(after(roots()[1])[0])[0])[1]
                                               : all()[2];
        hipGraphExec_t exec;
        if (way == 6) exec = instantiate(graph);
        CHECK(way == 6 ? hipGraphExecMemcpyNodeSetParams1D(exec, sides_copy, results[2], data, BYTES, hipMemcpyDeviceToHost)
                       : hipGraphMemcpyNodeSetParams1D(sides_copy, results[2], data, BYTES, hipMemcpyDeviceToHost));
        if (way != 6) exec = instantiate(graph);
        for (int* result : results) memset(result, 0, BYTES);
        CHECK(hipGraphLaunch(exec, stream));
        CHECK(hipStreamSynchronize(stream));
        EXPECT(results[0][1] == 0 && results[1][1] != 0 && results[2][1] != 0);
        CHECK(hipGraphDestroy(graph));
    }
    // A second capture goes on from the roots of the first.
    hipGraph_t graph;
    CHECK(hipGraphCreate(&graph, 0));
    for (int* target : {data, sum, (int*)nullptr}) {
        Nodes after = target ? Nodes() : listed([&](auto... list) { return hipGraphGetRootNodes(graph, list...); });
        CHECK(hipStreamBeginCaptureToGraph(stream, graph, target ? nullptr : after.data(), nullptr, after.size(), hipStreamCaptureModeGlobal));
        if (target) CHECK(hipMemsetAsync(target, 1, BYTES, stream));
        else mix<<<1, N, 0, stream>>>(sum, data, 1);
        CHECK(hipStreamEndCapture(stream, &graph));
    }
    CHECK(hipGraphLaunch(instantiate(graph), stream));
    CHECK(hipStreamSynchronize(stream));
    show("sum", sum);
}
