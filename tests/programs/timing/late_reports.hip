// Each thing that HIP's report of finished work reads is destroyed before that report. A host function on another GPU
// holds up the thread that reports. Takes the path of clients/kernel.hip as a module.
#include <dlfcn.h>

#include <atomic>
#include <string>
#include <thread>

#include "../common.h"

int* data;

void step(hipStream_t stream) { mix<<<1, N, 0, stream>>>(data, data, 1); }

template <typename Work>
void run_as_graph(hipStream_t stream, Work work) {
    hipGraph_t graph = capture(stream, work);
    hipGraphExec_t exec = instantiate(graph);
    CHECK(hipGraphLaunch(exec, stream));
    CHECK(hipStreamSynchronize(stream));
    CHECK(hipGraphExecDestroy(exec));
    CHECK(hipGraphDestroy(graph));
}

// As a library does that uses the HSA runtime beside HIP.
void visit_runtime() {
    void* runtime = dlopen("libhsa-runtime64.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (const char* name : {"hsa_init", "hsa_shut_down"})
        if (!runtime || ((int (*)())dlsym(runtime, name))() != 0) abort();
}

void destroy(const std::string& what, const char* module_path) {
    hipStream_t stream = new_stream();
    if (what == "graph") {
        run_as_graph(stream, [&] { step(stream); });
    } else if (what == "visit") {
        run_as_graph(stream, [&] { step(stream); });
        visit_runtime();
    } else if (what == "copy") {
        // A stream's first copy turns the runtime's timing of copies on.
        run_as_graph(stream, [&] { step(stream); });
        int first;
        CHECK(hipMemcpyWithStream(&first, data, sizeof first, hipMemcpyDeviceToHost, new_stream()));
    } else if (what == "event") {
        hipEvent_t event = new_event();
        step(stream);
        CHECK(hipEventRecord(event, stream));
        CHECK(hipStreamSynchronize(stream));
        CHECK(hipEventDestroy(event));
    } else if (what == "thread") {
        std::thread([] { run_as_graph(hipStreamPerThread, [] { step(hipStreamPerThread); }); }).join();
    } else if (what == "module") {
        hipModule_t module;
        hipFunction_t blend;
        CHECK(hipModuleLoad(&module, module_path));
        CHECK(hipModuleGetFunction(&blend, module, "blend"));
        char small = 1;
        double large = 2;
        void* params[] = {&data, &small, &large};
        run_as_graph(stream, [&] { CHECK(hipModuleLaunchKernel(blend, 1, 1, 1, N, 1, 1, 0, stream, params, nullptr)); });
        CHECK(hipModuleUnload(module));
    } else {
        run_as_graph(stream, [&] { step(stream); });
        CHECK(hipDeviceReset());
        return;
    }
    CHECK(hipStreamDestroy(stream));
}

int main(int, char** argv) {
    static std::atomic<int> stage;
    int devices;
    CHECK(hipGetDeviceCount(&devices));
    CHECK(hipSetDevice(devices - 1));
    hipStream_t other = new_stream();
    CHECK(hipSetDevice(0));
    data = upload(1);
    auto hold_up = [](void*) {
        for (stage = 1; stage == 1;) usleep(100);
    };
    CHECK(hipLaunchHostFunc(other, hold_up, nullptr));
    while (stage == 0) usleep(100);
    destroy(argv[1], argv[2]);
    stage = 2;
    CHECK(hipStreamSynchronize(other));
    puts("done");
}
