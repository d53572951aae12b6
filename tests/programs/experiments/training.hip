// Steps on buffers of mixed types in one pool, with kernels that tell no types. Each argument changes one thing.
#include <hip/hip_fp16.h>

#include <set>
#include <string>
#include <thread>

#include "../../../include/hiptape_tensors.h"
#include "../common.h"

constexpr int WIDE = 1 << 16;
#define AT (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" {
__global__ void label(void* out) { ((long*)out)[AT] = AT % 2 ? -100 : -1; }
__global__ void grow(void* weights, float by) { ((float*)weights)[AT] *= by; }
__global__ void probe(void* scratch, float step) { ((float*)scratch)[AT] = AT == step ? sqrtf(-1 - step) : step; }
__global__ void root(void* out, void* in, float less) {
    ((__half*)out)[AT] = sqrtf(((float*)in)[AT % N] - (AT >= gridDim.x * N - 8 ? less : 0));
}
__global__ void widen(void* out, void* in, int from) { ((float*)out)[AT] = ((__half*)in)[from + AT]; }
}
__global__ void axpby(const float* x, float* y, float beta) { y[AT] = x[AT] + beta * y[AT]; }

static void linger(void*) { usleep(50000); }

int main(int argc, char** argv) {
    std::set<std::string> words(argv + 1, argv + argc);
    auto is = [&](const char* word) { return words.count(word); };
    char* pool = (char*)device_ints(2 << 20);
    void *weights = pool, *labels = pool + 1024, *scratch = pool + 2048, *loss = pool + 3072;
    void* hidden = pool + (is("moved") ? 8192 : 4096);
    float host[N];
    for (int i = 0; i < N; i++) host[i] = 1 + i / 77.f;
    CHECK(hipMemcpy(weights, host, sizeof host, hipMemcpyHostToDevice));
    int64_t shape[] = {8, 8};
    if (is("tensor")) hiptapeTensorAllocated(hidden, 2 * N, "f16", shape, 2, nullptr);
    hipStream_t stream = new_stream(), aside = new_stream();
    if (is("other-thread")) std::thread(new_event).join();

    for (int step = 0; step < 4; step++) {
        float less = step < 2 ? 0 : is("nan") ? 9 : is("less") ? 0.5f : 0;
        int blocks = is("wide") ? WIDE / N : 1;
        auto first = [&] {
            label<<<1, N, 0, stream>>>(labels);
            grow<<<1, N, 0, stream>>>(weights, 1.01f);
            probe<<<1, N, 0, stream>>>(scratch, step + (is("other-probe") ? 4 : 0));
        };
        auto last = [&] { widen<<<1, N, 0, stream>>>(loss, hidden, (blocks - 1) * N); };
        auto all = [&] {
            first();
            root<<<blocks, N, 0, stream>>>(hidden, weights, less);
            last();
        };
        if (is("callbacks")) CHECK(hipLaunchHostFunc(aside, linger, nullptr));
        if (is("built")) {
            hipGraph_t graph;
            hipGraphNode_t nodes[4];
            void* arguments[] = {&hidden, &weights, &less};
            hipKernelNodeParams params = {dim3(N), nullptr, (void*)root, dim3(blocks), arguments, 0};
            hipHostNodeParams pause = {linger, nullptr};
            CHECK(hipGraphCreate(&graph, 0));
            CHECK(hipGraphAddChildGraphNode(nodes, graph, nullptr, 0, capture(stream, first)));
            CHECK(hipGraphAddHostNode(nodes + 1, graph, nodes, 1, &pause));
            CHECK(hipGraphAddKernelNode(nodes + 2, graph, nodes + 1, 1, &params));
            CHECK(hipGraphAddChildGraphNode(nodes + 3, graph, nodes + 2, 1, capture(stream, last)));
            CHECK(hipGraphLaunch(instantiate(graph), stream));
        } else if (is("captured")) {
            CHECK(hipGraphLaunch(instantiate(capture(stream, all)), stream));
        } else {
            all();
        }
        if (is("beta")) axpby<<<1, N, 0, stream>>>((float*)weights, (float*)(pool + (4 << 20)), 0);
        CHECK(hipStreamSynchronize(stream));
        show("loss", (int*)(is("beta") ? pool + (4 << 20) : loss));
    }
    CHECK(hipDeviceSynchronize());
}
