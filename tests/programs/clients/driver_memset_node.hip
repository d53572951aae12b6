// The driver API's memset node, whose struct HIP 7 changed.
#include <hip/hip_runtime.h>

#if HIP_VERSION_MAJOR < 7
using Params = HIP_MEMSET_NODE_PARAMS;
#else
using Params = hipMemsetParams;
#endif

int main() {
    int *data, back[16] = {};
    hipCtx_t context;
    hipGraph_t graph;
    hipGraphExec_t exec;
    hipGraphNode_t node;
    if (hipMalloc(&data, sizeof back) || hipCtxGetCurrent(&context) || hipGraphCreate(&graph, 0)) return 1;
    Params params = {};
    params.dst = data, params.elementSize = sizeof(int), params.width = 16, params.height = 1, params.value = 1000;
    if (hipDrvGraphAddMemsetNode(&node, graph, nullptr, 0, &params, context)) return 2;
    if (hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0)) return 3;
    params.value++;
    if (hipDrvGraphExecMemsetNodeSetParams(exec, node, &params, context) || hipGraphLaunch(exec, nullptr)) return 4;
    return hipMemcpy(back, data, sizeof back, hipMemcpyDeviceToHost) || back[15] != 1001;
}
