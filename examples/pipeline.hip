// Two streams that meet at an event, then the same kind of work captured as a graph and launched repeatedly.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(call)                                                          \
    if (hipError_t status = (call); status != hipSuccess) {                  \
        std::fprintf(stderr, "%s: %s\n", #call, hipGetErrorString(status));  \
        std::exit(1);                                                        \
    }

constexpr int COUNT = 1 << 14, BLOCK = 256, GRID = COUNT / BLOCK;
constexpr size_t BYTES = COUNT * sizeof(float);

__global__ void scale(float* out, const float* in, float factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] * factor;
}

__global__ void smooth(float* out, const float* in, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = (in[max(i - 1, 0)] + in[i] + in[min(i + 1, count - 1)]) / 3;
}

__global__ void combine(float* out, const float* left, const float* right) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = left[i] + right[i];
}

struct Pipeline {
    float *host, *signal, *scaled, *smoothed;
    hipStream_t main, side, transfer;
    hipEvent_t fork, join;

    Pipeline() {
        CHECK(hipHostMalloc(&host, BYTES));
        for (float** buffer : {&signal, &scaled, &smoothed}) CHECK(hipMalloc(buffer, BYTES));
        for (hipStream_t* stream : {&main, &side, &transfer}) CHECK(hipStreamCreateWithFlags(stream, hipStreamNonBlocking));
        for (hipEvent_t* event : {&fork, &join}) CHECK(hipEventCreateWithFlags(event, hipEventDisableTiming));
    }

    ~Pipeline() {
        for (hipEvent_t event : {fork, join}) CHECK(hipEventDestroy(event));
        for (hipStream_t stream : {main, side, transfer}) CHECK(hipStreamDestroy(stream));
        for (float* buffer : {signal, scaled, smoothed}) CHECK(hipFree(buffer));
        CHECK(hipHostFree(host));
    }

    void follow(hipStream_t later, hipStream_t earlier, hipEvent_t event) {
        CHECK(hipEventRecord(event, earlier));
        CHECK(hipStreamWaitEvent(later, event));
    }

    void step() {
        CHECK(hipMemsetAsync(smoothed, 0, BYTES, main));
        follow(side, main, fork);
        scale<<<GRID, BLOCK, 0, main>>>(scaled, signal, 0.25f);
        smooth<<<GRID, BLOCK, 0, side>>>(smoothed, signal, COUNT);
        follow(main, side, join);
        combine<<<GRID, BLOCK, 0, main>>>(signal, scaled, smoothed);
        CHECK(hipGetLastError());
    }

    void report(const char* when) {
        follow(transfer, main, join);
        CHECK(hipMemcpyAsync(host, signal, BYTES, hipMemcpyDeviceToHost, transfer));
        CHECK(hipStreamSynchronize(transfer));
        std::printf("%s: signal[1000] = %g\n", when, host[1000]);
    }
};

int main() {
    Pipeline pipeline;
    for (int i = 0; i < COUNT; i++) pipeline.host[i] = i % 64;
    CHECK(hipMemcpyAsync(pipeline.signal, pipeline.host, BYTES, hipMemcpyHostToDevice, pipeline.transfer));
    pipeline.follow(pipeline.main, pipeline.transfer, pipeline.fork);
    for (int i = 0; i < 3; i++) pipeline.step();
    pipeline.report("after three steps");

    hipGraph_t graph;
    hipGraphExec_t exec;
    CHECK(hipStreamBeginCapture(pipeline.main, hipStreamCaptureModeGlobal));
    pipeline.step();
    CHECK(hipStreamEndCapture(pipeline.main, &graph));
    CHECK(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
    for (int i = 0; i < 5; i++) CHECK(hipGraphLaunch(exec, pipeline.main));
    pipeline.report("after five more as a graph");
    CHECK(hipGraphExecDestroy(exec));
    CHECK(hipGraphDestroy(graph));
}
