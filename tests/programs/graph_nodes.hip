// A graph built node by node, whose parameter structs hold nested pointers: with a child, a clone and changed nodes.
// dump: hipGraphAddKernelNode(
#include "common.h"

hipKernelNodeParams mixing(void** args) { return {dim3(N), nullptr, (void*)mix, dim3(1), args, 0}; }

int main() {
    int *data = device_ints(), *input = pinned_ints(), *output = pinned_ints(), salt = 1;
    void* args[] = {&data, &data, &salt};
    hipKernelNodeParams kernel = mixing(args);
    hipMemsetParams zeros = {data, sizeof(int), 1, 0, 0, 4};
    hipGraph_t graph, child, clone;
    hipGraphNode_t in, cleared, mixed, nested, inner, out, cloned;
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipGraphCreate(&child, 0));
    CHECK(hipGraphAddKernelNode(&inner, child, nullptr, 0, &kernel));
    CHECK(hipGraphAddMemcpyNode1D(&in, graph, nullptr, 0, data, input, BYTES, hipMemcpyHostToDevice));
    CHECK(hipGraphAddMemsetNode(&cleared, graph, &in, 1, &zeros));
    salt = 2;
    CHECK(hipGraphAddKernelNode(&mixed, graph, &cleared, 1, &kernel));
    CHECK(hipGraphAddChildGraphNode(&nested, graph, &mixed, 1, child));
    CHECK(hipGraphAddMemcpyNode1D(&out, graph, nullptr, 0, output, data, BYTES, hipMemcpyDeviceToHost));
    CHECK(hipGraphAddDependencies(graph, &nested, &out, 1));
    auto run = [&](hipGraphExec_t exec, int seed) {
        fill(input, seed);
        CHECK(hipGraphLaunch(exec, nullptr));
        CHECK(hipDeviceSynchronize());
        print("output", output);
    };
    hipGraphExec_t exec = instantiate(graph);
    run(exec, 1);

    salt = 3;
    CHECK(hipGraphExecKernelNodeSetParams(exec, mixed, &kernel));
    output = pinned_ints();
    CHECK(hipGraphExecMemcpyNodeSetParams1D(exec, out, output, data, BYTES, hipMemcpyDeviceToHost));
    run(exec, 2);

    salt = 4;
    CHECK(hipGraphClone(&clone, graph));
    CHECK(hipGraphNodeFindInClone(&cloned, mixed, clone));
    CHECK(hipGraphKernelNodeSetParams(cloned, &kernel));
    CHECK(hipGraphNodeFindInClone(&cloned, out, clone));
    CHECK(hipGraphMemcpyNodeSetParams1D(cloned, output, data, BYTES, hipMemcpyDeviceToHost));
    run(instantiate(clone), 3);
}
