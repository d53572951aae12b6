// Code that exists in no file.
// flags: -lhiprtc
#include <hip/hiprtc.h>

#include "common.h"

int main() {
    hiprtcProgram program;
    size_t size;
    const char* source = "extern \"C\" __global__ void twice(int* data) { data[threadIdx.x] *= 2; }";
    EXPECT(!hiprtcCreateProgram(&program, source, "twice.hip", 0, nullptr, nullptr) && !hiprtcCompileProgram(program, 0, nullptr));
    EXPECT(!hiprtcGetCodeSize(program, &size));
    char* code = new char[size];
    EXPECT(!hiprtcGetCode(program, code));
    hipModule_t module;
    hipFunction_t twice;
    CHECK(hipModuleLoadData(&module, code));
    CHECK(hipModuleGetFunction(&twice, module, "twice"));
    int* data = upload(1);
    void* args[] = {&data};
    CHECK(hipModuleLaunchKernel(twice, 1, 1, 1, N, 1, 1, 0, nullptr, args, nullptr));
    show("data", data);
}
