// A graph's shape is read and edited, and the handles that this yields are used. Also its memory and its user objects.
#include "common.h"

int* data;

hipGraphNode_t add_mix(hipGraph_t graph, hipGraphNode_t* after, int salt) {
    void* args[] = {&data, &data, &salt};
    hipKernelNodeParams params = {dim3(N), nullptr, (void*)mix, dim3(1), args, 0};
    hipGraphNode_t node;
    CHECK(hipGraphAddKernelNode(&node, graph, after, after ? 1 : 0, &params));
    return node;
}

void run(const char* label, hipGraphExec_t exec) {
    CHECK(hipGraphLaunch(exec, nullptr));
    show(label, data);
}

void shape() {
    hipStream_t stream = new_stream();
    hipGraph_t graph = capture(stream, [&] {
        for (int salt : {1, 2, 3}) mix<<<1, N, 0, stream>>>(data, data, salt);
    });
    hipGraphNode_t first, second, third, empty, from[4], to[4];
    hipGraphNodeType type;
    size_t count = 1;
    CHECK(hipGraphGetRootNodes(graph, &first, &count));
    CHECK(hipGraphNodeGetDependentNodes(first, &second, &count));
    CHECK(hipGraphNodeGetDependentNodes(second, &third, &count));
    CHECK(hipGraphNodeGetDependencies(third, &second, &count));
    CHECK(hipGraphGetEdges(graph, nullptr, nullptr, &count));
    count = 4;
    CHECK(hipGraphGetEdges(graph, from, to, &count));
    CHECK(hipGraphRemoveDependencies(graph, from, to, count));
    CHECK(hipGraphNodeGetType(second, &type));
    CHECK(hipGraphDestroyNode(second));
    CHECK(hipGraphAddEmptyNode(&empty, graph, &third, 1));
    CHECK(hipGraphAddDependencies(graph, &empty, &first, 1));
    CHECK(hipGraphDebugDotPrint(graph, "/dev/null", 0));

    hipGraphExec_t exec;
    hipGraphInstantiateParams params = {};
    unsigned long long flags;
    unsigned enabled;
    CHECK(hipGraphInstantiateWithParams(&exec, graph, &params));
    CHECK(hipGraphExecGetFlags(exec, &flags));
    CHECK(hipGraphUpload(exec, stream));
    run("reversed", exec);
    CHECK(hipGraphNodeSetEnabled(exec, first, 0));
    CHECK(hipGraphNodeGetEnabled(exec, first, &enabled));
    run("one disabled", exec);
    CHECK(hipGraphExecDestroy(exec));
    CHECK(hipGraphDestroy(graph));
}

void children() {
    hipGraph_t graph, child, other, embedded;
    hipGraphNode_t node, inner;
    size_t count = 1;
    for (hipGraph_t* each : {&graph, &child, &other}) CHECK(hipGraphCreate(each, 0));
    add_mix(child, nullptr, 4), add_mix(other, nullptr, 5);
    CHECK(hipGraphAddChildGraphNode(&node, graph, nullptr, 0, child));
    hipGraphExec_t exec;
    hipGraphNode_t at_fault;
    char log[100];
    CHECK(hipGraphInstantiate(&exec, graph, &at_fault, log, sizeof log));
    CHECK(hipGraphExecChildGraphNodeSetParams(exec, node, other));
    run("another child", exec);
    CHECK(hipGraphChildGraphNodeGetGraph(node, &embedded));
    CHECK(hipGraphGetNodes(embedded, &inner, &count));
    add_mix(embedded, &inner, 6);
    run("a longer child", instantiate(graph));
}

void memory() {
    hipGraph_t graph;
    hipGraphNode_t last, allocating, freeing;
    CHECK(hipGraphCreate(&graph, 0));
    last = add_mix(graph, nullptr, 7);
    for (bool by_driver : {false, true}) {
        hipMemAllocNodeParams params = {{hipMemAllocationTypePinned, {}, {hipMemLocationTypeDevice, 0}}, nullptr, 0, BYTES};
        void* freed;
        CHECK(hipGraphAddMemAllocNode(&allocating, graph, &last, 1, &params));
        CHECK(hipGraphMemAllocNodeGetParams(allocating, &params));
        int salt = 8;
        void *there[] = {&params.dptr, &data, &salt}, *back[] = {&data, &params.dptr, &salt};
        last = allocating;
        for (void** args : {there, back}) {
            hipKernelNodeParams kernel = {dim3(N), nullptr, (void*)mix, dim3(1), args, 0};
            hipGraphNode_t before = last;
            CHECK(hipGraphAddKernelNode(&last, graph, &before, 1, &kernel));
        }
        CHECK((by_driver ? hipDrvGraphAddMemFreeNode : hipGraphAddMemFreeNode)(&freeing, graph, &last, 1, params.dptr));
        CHECK(hipGraphMemFreeNodeGetParams(freeing, &freed));
        last = freeing;
    }
    hipGraphExec_t exec = instantiate(graph);
    run("through its own memory", exec);
    // HIP 7.15 maps the second allocation twice, and crashes.
    if (HIP_VERSION < 71500000) run("again", exec);
    uint64_t bytes = 0;
    CHECK(hipDeviceSetGraphMemAttribute(0, hipGraphMemAttrUsedMemHigh, &bytes));
    CHECK(hipDeviceGetGraphMemAttribute(0, hipGraphMemAttrUsedMemCurrent, &bytes));
    CHECK(hipDeviceGraphMemTrim(0));
}

void user_objects() {
    static bool destroyed;
    hipGraph_t graph;
    hipUserObject_t object;
    CHECK(hipGraphCreate(&graph, 0));
    CHECK(hipUserObjectCreate(&object, &destroyed, [](void* flag) { *(bool*)flag = true; }, 1, hipUserObjectNoDestructorSync));
    CHECK(hipUserObjectRetain(object, 1));
    CHECK(hipGraphRetainUserObject(graph, object, 1, 0));
    CHECK(hipGraphReleaseUserObject(graph, object, 1));
    CHECK(hipUserObjectRelease(object, 2));
    EXPECT(destroyed);
}

int main() {
    data = upload(1);
    shape();
    children();
    memory();
    user_objects();
}
