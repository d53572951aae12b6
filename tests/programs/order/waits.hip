// Each way in which HIP lets a program know that a read-back has arrived. The program then clears the buffer, so a
// recorder that took the bytes any later would store the CPU's.
#include <atomic>
#include <functional>

#include "../common.h"

int *data, *result, *flag;

hipGraphNode_t add_copy(hipGraph_t graph, int* to) {
    hipGraphNode_t node;
    CHECK(hipGraphAddMemcpyNode1D(&node, graph, nullptr, 0, to, data, BYTES, hipMemcpyDeviceToHost));
    return node;
}

void copy(hipStream_t stream) { CHECK(hipMemcpyAsync(result, data, BYTES, hipMemcpyDeviceToHost, stream)); }

void use(const char* way, const std::function<void()>& copy_and_wait) {
    mix<<<1, N>>>(data, data, 1);
    CHECK(hipDeviceSynchronize());
    copy_and_wait();
    print(way, result);
    memset(result, 0, BYTES);
    CHECK(hipDeviceSynchronize());
}

int main() {
    data = upload(1), result = pinned_ints(), flag = pinned_ints(2);
    flag[0] = flag[1] = 0;
    int *other = pinned_ints(2 * N), *spare = device_ints();
    hipStream_t first = new_stream(), second = new_stream(), blocking = new_stream(hipStreamDefault);
    hipEvent_t event = new_event();
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    hipArray_t array;
    CHECK(hipMallocArray(&array, &format, 8, 8));
    hipGraph_t graph;
    hipGraphNode_t nodes[3];

    use("event node", [&] {
        CHECK(hipGraphCreate(&graph, 0));
        nodes[0] = add_copy(graph, result);
        CHECK(hipGraphAddEventRecordNode(&nodes[1], graph, nodes, 1, event));
        // The event does not stand for this kernel, or for the copy after it.
        int salt = 2;
        void* args[] = {&data, &data, &salt};
        hipKernelNodeParams kernel = {dim3(N), nullptr, (void*)mix, dim3(1), args, 0};
        CHECK(hipGraphAddKernelNode(&nodes[2], graph, &nodes[1], 1, &kernel));
        hipGraphNode_t later = add_copy(graph, other);
        CHECK(hipGraphAddDependencies(graph, &nodes[2], &later, 1));
        CHECK(hipGraphLaunch(instantiate(graph), first));
        CHECK(hipEventSynchronize(event));
    });
    use("event node in a child graph", [&] {
        hipGraph_t outer;
        CHECK(hipGraphCreate(&outer, 0));
        CHECK(hipGraphAddChildGraphNode(nodes, outer, nullptr, 0, graph));
        CHECK(hipGraphLaunch(instantiate(outer), first));
        CHECK(hipEventSynchronize(event));
    });
    use("captured external event", [&] {
        hipEvent_t external = new_event();
        graph = capture(first, [&] {
            copy(first);
            CHECK(hipEventRecordWithFlags(external, first, hipEventRecordExternal));
        });
        CHECK(hipGraphLaunch(instantiate(graph), first));
        CHECK(hipEventSynchronize(external));
    });
    use("wait node", [&] {
        copy(first);
        CHECK(hipEventRecord(event, first));
        CHECK(hipGraphCreate(&graph, 0));
        CHECK(hipGraphAddEventWaitNode(nodes, graph, nullptr, 0, event));
        CHECK(hipGraphLaunch(instantiate(graph), second));
        CHECK(hipStreamSynchronize(second));
    });
    use("value", [&] {
        copy(first);
        CHECK(hipStreamWriteValue32(first, flag, 1, 0));
        CHECK(hipStreamWaitValue32(second, flag, 1, hipStreamWaitValueGte));
        CHECK(hipStreamSynchronize(second));
    });
    use("value that is written later", [&] {
        CHECK(hipStreamWaitValue32(second, flag + 1, 7, hipStreamWaitValueEq));
        copy(first);
        CHECK(hipStreamWriteValue32(first, flag + 1, 7, 0));
        CHECK(hipStreamSynchronize(second));
    });
    use("host function in another stream", [&] {
        static std::atomic<bool> has_run;
        copy(first);
        CHECK(hipEventRecord(event, first));
        CHECK(hipStreamWaitEvent(second, event, 0));
        CHECK(hipLaunchHostFunc(second, [](void*) { has_run = true; }, nullptr));
        while (!has_run) usleep(100);
    });
    use("destroyed stream", [&] {
        copy(first);
        CHECK(hipStreamDestroy(first));
    });
    use("blocking copy to an array", [&] {
        copy(blocking);
        CHECK(hipMemcpy2DToArray(array, 0, 0, data, 32, 32, 8, hipMemcpyDeviceToDevice));
    });
    use("freed array", [&] {
        copy(second);
        CHECK(hipFreeArray(array));
    });
    use("fill inside an allocation", [&] {
        copy(blocking);
        CHECK(hipMemset(spare + 1, 0, 4));
    });
    use("copy within pinned memory", [&] {
        copy(second);
        CHECK(hipMemcpyAsync(other + N, other, BYTES, hipMemcpyHostToHost, second));
    });
    use("free of ordinary memory in a stream", [&] {
        copy(second);
        CHECK(hipFreeAsync(spare, blocking));
    });
}
