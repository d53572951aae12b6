// The program's data travels in kernel arguments, and lies in the unused parts of what calls point at.
#include "../common.h"

struct Record {
    const int* input;
    char text[24];
};

struct Small {
    char text[4];
};

__global__ void consume(int* out, Record record, Small small, int number) {
    out[threadIdx.x] = record.input[threadIdx.x] + record.text[threadIdx.x % 24] + small.text[threadIdx.x % 4] + number;
}

// The code must not hold the secrets, so they are written in capitals.
template <typename Place>
void write(Place& place, const char* capitals) {
    for (size_t at = 0; at < strlen(capitals); at++) ((char*)&place)[at] = tolower(capitals[at]);
}

int main() {
    struct {
        int* out;
        Record record;
        Small small;
        int number;
    } all = {device_ints(), {upload(1)}, {}, 31337};
    void* args[] = {&all.out, &all.record, &all.small, &all.number};
    write(all.record.text, "LAUNCHED");
    write(all.small, "SM4L");
    consume<<<1, N>>>(all.out, all.record, all.small, all.number);

    hipStream_t stream = new_stream();
    write(all.record.text, "CAPTURED");
    hipGraph_t graph = capture(stream, [&] { consume<<<1, N, 0, stream>>>(all.out, all.record, all.small, 0); });
    hipGraphNode_t node;
    hipKernelNodeParams params = {dim3(N), nullptr, (void*)consume, dim3(1), args, 0};
    write(all.record.text, "IN A NODE");
    CHECK(hipGraphAddKernelNode(&node, graph, nullptr, 0, &params));
    write(all.record.text, "CHANGED NODE");
    CHECK(hipGraphExecKernelNodeSetParams(instantiate(graph), node, &params));

    hipFunction_t function;
    size_t size = sizeof all;
    void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &all, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
    write(all.record.text, "IN ONE BUFFER");
    CHECK(hipGetFuncBySymbol(&function, (void*)consume));
    CHECK(hipModuleLaunchKernel(function, 1, 1, 1, N, 1, 1, 0, nullptr, nullptr, extra));
    write(all.record.text, "SET UP");
    CHECK(hipConfigureCall(dim3(1), dim3(N), 0, nullptr));
    CHECK(hipSetupArgument(&all, sizeof all, 0));
    CHECK(hipLaunchByPtr((void*)consume));

    hipResourceDesc resource = {hipResourceTypeLinear};
    hipTextureDesc sampling = {};
    hipTextureObject_t texture;
    resource.res.linear = {all.out, hipCreateChannelDesc<int>(), BYTES};
    write(resource.res.pitch2D.height, "IN A UNION");
    CHECK(hipCreateTextureObject(&texture, &resource, &sampling, nullptr));
    CHECK(hipDeviceSynchronize());
}
