// updates COUNT: changes one node of a graph before each of so many launches.
#include <hip/hip_runtime.h>

#include <cstdlib>

__global__ void add(int* sum, int amount) { *sum += amount; }

int main(int, char** argv) {
    int *sum, amount = 0;
    void* arguments[] = {&sum, &amount};
    hipKernelNodeParams params{.blockDim = 1, .func = (void*)add, .gridDim = 1, .kernelParams = arguments};
    hipGraph_t graph;
    hipGraphExec_t exec;
    hipGraphNode_t nodes[8];
    bool failed = hipMalloc(&sum, sizeof *sum) || hipGraphCreate(&graph, 0);
    for (int at = 0; at < 8; at++) failed |= hipGraphAddKernelNode(nodes + at, graph, at ? nodes + at - 1 : nullptr, at > 0, &params);
    failed |= hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0);
    while (!failed && ++amount <= atoi(argv[1]))
        failed = hipGraphExecKernelNodeSetParams(exec, nodes[amount % 8], &params) || hipGraphLaunch(exec, nullptr) || hipDeviceSynchronize();
    return failed;
}
