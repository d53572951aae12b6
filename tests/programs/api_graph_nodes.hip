// Each type of node is added, read, changed in its graph, and changed again in the executable graph.
// not on the cpu: batches of memory operations
#include "common.h"

__device__ int table[N];

int *data, *pinned;
hipGraph_t graph;
hipGraphNode_t node;
hipGraphExec_t exec;

void launch() {
    CHECK(hipGraphLaunch(exec, nullptr));
    CHECK(hipDeviceSynchronize());
    show("device", data), print("pinned", pinned);
}

// Each change is followed by a launch, whose results show whether it took.
template <typename Add, typename Set, typename SetInExec>
void lifecycle(Add add, Set set, SetInExec set_in_exec) {
    static int seed;
    fill(pinned, ++seed);
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(add());
    CHECK(set());
    exec = instantiate(graph);
    launch();
    CHECK(set_in_exec());
    launch();
}

void kernels() {
    int salt = 1;
    void* args[] = {&data, &data, &salt};
    hipKernelNodeParams params = {dim3(N), nullptr, (void*)mix, dim3(1), args, 0};
    lifecycle([&] { return hipGraphAddKernelNode(&node, graph, nullptr, 0, &params); },
              [&] {
                  // As llama.cpp did: these are HIP's own copies of the arguments.
                  CHECK(hipGraphKernelNodeGetParams(node, &params));
                  params.blockDim.x = N / 2;
                  return hipGraphKernelNodeSetParams(node, &params);
              },
              [&] { return salt++, params.kernelParams = args, hipGraphExecKernelNodeSetParams(exec, node, &params); });
    hipGraphNode_t other;
    hipKernelNodeAttrValue value = {};
    value.cooperative = 1;
    CHECK(hipGraphAddKernelNode(&other, graph, &node, 1, &params));
    CHECK(hipGraphKernelNodeSetAttribute(node, hipKernelNodeAttributeCooperative, &value));
    CHECK(hipGraphKernelNodeCopyAttributes(node, other));
    CHECK(hipGraphKernelNodeGetAttribute(other, hipKernelNodeAttributeCooperative, &value));
}

void copies() {
    hipMemcpy3DParms box = {};
    box.srcPtr = make_hipPitchedPtr(pinned, 16, 16, 4), box.dstPtr = make_hipPitchedPtr(data, 16, 16, 4);
    box.extent = make_hipExtent(8, 2, 2), box.kind = hipMemcpyHostToDevice;
    lifecycle([&] { return hipGraphAddMemcpyNode(&node, graph, nullptr, 0, &box); },
              [&] {
                  CHECK(hipGraphMemcpyNodeGetParams(node, &box));
                  return box.srcPos.y = 1, hipGraphMemcpyNodeSetParams(node, &box);
              },
              [&] { return box.srcPos.z = 2, hipGraphExecMemcpyNodeSetParams(exec, node, &box); });

    hipCtx_t context;
    HIP_MEMCPY3D down = {};
    down.srcMemoryType = hipMemoryTypeDevice, down.srcDevice = data, down.srcPitch = down.dstPitch = 16;
    down.dstMemoryType = hipMemoryTypeHost, down.dstHost = pinned, down.srcHeight = down.dstHeight = 4;
    down.WidthInBytes = 8, down.Height = down.Depth = 2;
    CHECK(hipCtxGetCurrent(&context));
    lifecycle([&] { return hipDrvGraphAddMemcpyNode(&node, graph, nullptr, 0, &down, context); },
              [&] {
                  CHECK(hipDrvGraphMemcpyNodeGetParams(node, &down));
                  return down.dstY = 1, hipDrvGraphMemcpyNodeSetParams(node, &down);
              },
              [&] { return down.dstZ = 2, hipDrvGraphExecMemcpyNodeSetParams(exec, node, &down, context); });

    constexpr hipMemcpyKind UP = hipMemcpyHostToDevice, DOWN = hipMemcpyDeviceToHost;
    lifecycle([&] { return hipGraphAddMemcpyNodeToSymbol(&node, graph, nullptr, 0, table, pinned, 16, 0, UP); },
              [&] { return hipGraphMemcpyNodeSetParamsToSymbol(node, table, pinned + 8, 16, 4, UP); },
              [&] { return hipGraphExecMemcpyNodeSetParamsToSymbol(exec, node, table, pinned + 16, 16, 32, UP); });
    lifecycle([&] { return hipGraphAddMemcpyNodeFromSymbol(&node, graph, nullptr, 0, pinned, table, 32, 0, DOWN); },
              [&] { return hipGraphMemcpyNodeSetParamsFromSymbol(node, pinned + 8, table, 32, 4, DOWN); },
              [&] { return hipGraphExecMemcpyNodeSetParamsFromSymbol(exec, node, pinned + 32, table, 32, 24, DOWN); });
}

void fills() {
    hipCtx_t context;
    hipMemsetParams params = {data, sizeof(int), 1, 0, 1, 4};
    CHECK(hipCtxGetCurrent(&context));
    lifecycle([&] { return hipGraphAddMemsetNode(&node, graph, nullptr, 0, &params); },
              [&] {
                  CHECK(hipGraphMemsetNodeGetParams(node, &params));
                  return params.value++, hipGraphMemsetNodeSetParams(node, &params);
              },
              [&] { return params.value++, hipGraphExecMemsetNodeSetParams(exec, node, &params); });
    lifecycle([&] { return hipDrvGraphAddMemsetNode(&node, graph, nullptr, 0, &params, context); },
              [&] { return params.value++, hipGraphMemsetNodeSetParams(node, &params); },
              [&] { return params.value++, hipDrvGraphExecMemsetNodeSetParams(exec, node, &params, context); });

    hipStreamBatchMemOpParams write = {};
    write.writeValue = {hipStreamMemOpWriteValue32, data + 9, {10}};
    hipBatchMemOpNodeParams batch = {context, 1, &write, 0}, read;
    lifecycle([&] { return hipGraphAddBatchMemOpNode(&node, graph, nullptr, 0, &batch); },
              [&] {
                  CHECK(hipGraphBatchMemOpNodeGetParams(node, &read));
                  return write.writeValue.value++, hipGraphBatchMemOpNodeSetParams(node, &batch);
              },
              [&] { return write.writeValue.value++, hipGraphExecBatchMemOpNodeSetParams(exec, node, &batch); });
}

void host_functions() {
    hipHostNodeParams params = {[](void* place) { *(int*)place += 7; }, pinned};
    lifecycle([&] {
                  hipGraphNode_t copy;
                  CHECK(hipGraphAddHostNode(&node, graph, nullptr, 0, &params));
                  return hipGraphAddMemcpyNode1D(&copy, graph, &node, 1, data, pinned, BYTES, hipMemcpyHostToDevice);
              },
              [&] { return params.userData = pinned + 1, hipGraphHostNodeSetParams(node, &params); },
              [&] { return params.userData = pinned + 2, hipGraphExecHostNodeSetParams(exec, node, &params); });
}

// One set of calls serves every type, through a union.
void of_any_type() {
    hipGraphNodeParams any = {};
    auto changed_by = [&](auto change) {
        lifecycle([&] { return hipGraphAddNode(&node, graph, nullptr, 0, &any); },
                  [&] { return change(), hipGraphNodeSetParams(node, &any); },
                  [&] { return change(), hipGraphExecNodeSetParams(exec, node, &any); });
    };
    int salt = 1;
    void* args[] = {&data, &data, &salt};
    any = {hipGraphNodeTypeKernel}, any.kernel = {dim3(N), nullptr, (void*)mix, dim3(1), args, 0};
    changed_by([&] { salt++; });
    any = {hipGraphNodeTypeMemset}, any.memset = {data, sizeof(int), 1, 0, 1, 4};
    changed_by([&] { any.memset.value++; });
    any = {hipGraphNodeTypeMemcpy};
    hipMemcpy3DParms& box = any.memcpy.copyParams = {};
    box.srcPtr = make_hipPitchedPtr(pinned, 16, 16, 4), box.dstPtr = make_hipPitchedPtr(data, 16, 16, 4);
    box.extent = make_hipExtent(8, 2, 2), box.kind = hipMemcpyHostToDevice;
    changed_by([&] { box.srcPos.y++; });
    any = {hipGraphNodeTypeHost}, any.host = {[](void* place) { *(int*)place += 7; }, pinned};
    changed_by([&] { any.host.userData = (int*)any.host.userData + 1; });
    any = {hipGraphNodeTypeEventRecord}, any.eventRecord.event = new_event();
    changed_by([&] { any.eventRecord.event = new_event(); });
}

void events() {
    hipEvent_t events[] = {new_event(), new_event(), new_event()}, read;
    float elapsed;
    lifecycle([&] { return hipGraphAddEventRecordNode(&node, graph, nullptr, 0, events[0]); },
              [&] { return hipGraphEventRecordNodeSetEvent(node, events[1]); },
              [&] { return hipGraphExecEventRecordNodeSetEvent(exec, node, events[2]); });
    CHECK(hipGraphEventRecordNodeGetEvent(node, &read));
    // This fails for an event that was never recorded.
    CHECK(hipEventElapsedTime(&elapsed, read, events[2]));
    lifecycle([&] { return hipGraphAddEventWaitNode(&node, graph, nullptr, 0, events[0]); },
              [&] { return hipGraphEventWaitNodeSetEvent(node, events[1]); },
              [&] { return hipGraphExecEventWaitNodeSetEvent(exec, node, events[2]); });
    CHECK(hipGraphEventWaitNodeGetEvent(node, &read));
    EXPECT(read == events[1]);
}

int main() {
    data = upload(1), pinned = pinned_ints();
    kernels();
    copies();
    fills();
    host_functions();
    of_any_type();
    events();
}
