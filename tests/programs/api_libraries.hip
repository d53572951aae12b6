// Libraries, the other ways to load and launch a module, the linker, and what can be asked about a kernel.
// module of: library
// dump: hipModuleLaunchKernel(f=add
// not on: gfx90a gfx942
#include <hip/hip_ext.h>

#include "common.h"

// Older headers gave these two C++ linkage.
hipError_t old_ext_launch(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, size_t, hipStream_t, void**,
                          void**, hipEvent_t, hipEvent_t, unsigned)
    asm("_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j");
hipError_t old_hcc_launch(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, size_t, hipStream_t, void**,
                          void**, hipEvent_t, hipEvent_t)
    asm("_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_");

int *data, amount = 5;
void* args[] = {&data, &amount};

void launch(void* kernel) { CHECK(hipModuleLaunchKernel((hipFunction_t)kernel, 1, 1, 1, N, 1, 1, 0, nullptr, args, nullptr)); }

void libraries(const char* path) {
    // The kernels of a library may get the addresses that these handles had.
    hipModule_t module;
    hipFunction_t function;
    CHECK(hipModuleLoad(&module, path));
    for (const char* name : {"twice", "add"}) CHECK(hipModuleGetFunction(&function, module, name));
    CHECK(hipModuleUnload(module));

    hipLibrary_t library, owner;
    hipKernel_t kernels[8];
    hipJitOption* none = nullptr;
    unsigned count;
    CHECK(hipLibraryLoadData(&library, slurp(path), none, nullptr, 0, nullptr, nullptr, 0));
    CHECK(hipLibraryGetKernelCount(&count, library));
    // No call has named these, and the array has room to spare.
    memset(kernels, 0x55, sizeof kernels);
    CHECK(hipLibraryEnumerateKernels(kernels, 8, library));
    for (unsigned i = 0; i < count; i++) {
        const char* name;
        CHECK(hipKernelGetName(&name, kernels[i]));
        CHECK(hipKernelGetLibrary(&owner, kernels[i]));
        if (strncmp(name, "from_", 5)) launch(kernels[i]);
    }
    CHECK(hipGetLastError());
    show("enumerated", data);
    CHECK(hipLibraryUnload(owner));
    CHECK(hipLibraryLoadFromFile(&library, path, none, nullptr, 0, nullptr, nullptr, 0));
    CHECK(hipLibraryGetKernel(kernels, library, "twice"));
    launch(kernels[0]);
    show("by name", data);
}

hipFunction_t modules(const char* path) {
    hipModule_t module;
    hipFunction_t twice, add;
    unsigned count;
    char log[100];
    hipJitOption options[] = {hipJitOptionErrorLogBuffer, hipJitOptionErrorLogBufferSizeBytes};
    void* values[] = {log, (void*)sizeof log};
    CHECK(hipModuleLoadDataEx(&module, slurp(path), 2, options, values));
    CHECK(hipModuleGetFunction(&twice, module, "twice"));
    CHECK(hipModuleLoadFatBinary(&module, slurp(path)));
    CHECK(hipModuleGetFunctionCount(&count, module));
    CHECK(hipModuleGetFunction(&add, module, "add"));
    CHECK(hipHccModuleLaunchKernel(twice, N, 1, 1, N, 1, 1, 0, nullptr, args, nullptr));
    CHECK(old_ext_launch(add, N, 1, 1, N, 1, 1, 0, nullptr, args, nullptr, nullptr, nullptr, 0));
    CHECK(old_hcc_launch(twice, N, 1, 1, N, 1, 1, 0, nullptr, args, nullptr, nullptr, nullptr));
    show("modules", data);
    return add;
}

// It takes only SPIR-V, which not every ROCm can translate. So its statuses are printed, and a replay must give the same.
void linker() {
    hipLinkState_t state;
    void* image;
    size_t size;
    const char* flags[] = {"-O1"};
    hipJitOption options[] = {hipJitOptionIRtoISAOptExt, hipJitOptionIRtoISAOptCountExt};
    void* values[] = {flags, (void*)1};
    unsigned empty_module[] = {0x07230203, 0x10000, 0, 1, 0};
    FILE* file = tmpfile();
    char path[40];
    EXPECT(fwrite(empty_module, sizeof empty_module, 1, file) == 1 && fflush(file) == 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    CHECK(hipLinkCreate(2, options, values, &state));
    puts(hipGetErrorName(hipLinkAddData(state, hipJitInputSpirv, empty_module, sizeof empty_module, "empty", 0, nullptr, nullptr)));
    puts(hipGetErrorName(hipLinkAddFile(state, hipJitInputSpirv, path, 0, nullptr, nullptr)));
    puts(hipGetErrorName(hipLinkComplete(state, &image, &size)));
    CHECK(hipLinkDestroy(state));
}

void questions(hipFunction_t function) {
    const void* stub = (void*)mix;
    int blocks, threads;
    size_t bytes;
    hipFuncAttributes attributes;
    printf("%s, %s\n", hipKernelNameRef(function), hipKernelNameRefByPtr(stub, nullptr));
    CHECK(hipFuncSetAttribute(stub, hipFuncAttributeMaxDynamicSharedMemorySize, 1024));
    CHECK(hipFuncSetCacheConfig(stub, hipFuncCachePreferShared));
    CHECK(hipFuncSetSharedMemConfig(stub, hipSharedMemBankSizeFourByte));
    CHECK(hipFuncGetAttributes(&attributes, stub));
    CHECK(hipFuncGetAttribute(&threads, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    CHECK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, stub, N, 0));
    CHECK(hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, stub, N, 0, 0));
    CHECK(hipOccupancyMaxPotentialBlockSize(&blocks, &threads, stub, 0, 0));
    CHECK(hipOccupancyAvailableDynamicSMemPerBlock(&bytes, stub, 1, N));
    CHECK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, N, 0));
    CHECK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, function, N, 0, 0));
    CHECK(hipModuleOccupancyMaxPotentialBlockSize(&blocks, &threads, function, 0, 0));
    CHECK(hipModuleOccupancyMaxPotentialBlockSizeWithFlags(&blocks, &threads, function, 0, 0, 0));
}

int main(int, char** argv) {
    data = upload(1);
    libraries(argv[1]);
    questions(modules(argv[1]));
    linker();
}
