// Each way in which a program first uses its code. The test hides that code from the recorder, but not from HIP.
#include "../common.h"

#include <string>
#include <thread>

__device__ int table[N];
#ifdef MANAGED
__managed__ int calls = 5;
#else
__device__ int calls = 5;
#endif

struct Wide {
    char small;
    double large;
    int* data;
};

__global__ void blend(char salt, Wide wide) {
    wide.data[threadIdx.x] = wide.data[threadIdx.x] * salt + wide.small + int(wide.large) + table[threadIdx.x] + calls;
}

void launch(int* data, hipStream_t stream = nullptr) { blend<<<1, N, 0, stream>>>(3, Wide{4, 5.0, data}); }

int main(int, char** argv) {
    std::string first = argv[1];
    int *data = upload(1), host[N];
    if (first == "variable") {
        fill(host, 2);
        CHECK(hipMemcpyToSymbol(table, host, BYTES));
    } else if (first == "capture") {
        hipStream_t stream = new_stream();
        CHECK(hipGraphLaunch(instantiate(capture(stream, [&] { launch(data, stream); })), stream));
        CHECK(hipStreamSynchronize(stream));
    } else if (first == "threads") {
        int* other = upload(2);
        std::thread beside([&] { launch(other); });
        launch(data);
        beside.join();
        show("other", other);
    } else if (first == "error") {
        GIVES(hipSetDevice(-1), hipErrorInvalidDevice);
    } else if (first == "module" || first == "library" || first == "fault") {
        char small = 2;
        double large = 3;
        int* target = first == "fault" ? nullptr : data;
        void* args[] = {&target, &small, &large};
        hipModule_t module;
        hipLibrary_t library;
        hipFunction_t function;
        if (first != "library") {
            CHECK(hipModuleLoadData(&module, slurp(argv[2])));
            CHECK(hipModuleGetFunction(&function, module, "blend"));
        } else {
            CHECK(hipLibraryLoadFromFile(&library, argv[2], (hipJitOption*)nullptr, nullptr, 0, nullptr, nullptr, 0));
            CHECK(hipLibraryGetKernel((hipKernel_t*)&function, library, "blend"));
        }
        // A fault can show in the launch already.
        (void)hipModuleLaunchKernel(function, 1, 1, 1, N, 1, 1, 0, nullptr, args, nullptr);
        GIVES(hipDeviceSynchronize(), target ? hipSuccess : hipErrorIllegalAddress);
    }
    for (int round = 0; round < 2; round++) {
        launch(data);
        puts(hipGetErrorName(hipGetLastError()));
    }
    show("data", data);
}
