// The CPU's use of a module's managed variable is not recorded, and the replay must say so.
// module of: library
// verdict: incomplete
// report: `__managed__` variable shared
// not on: gfx942
#include "common.h"

int main(int, char** argv) {
    hipModule_t module;
    hipFunction_t kernel;
    int *shared, *out = device_ints();
    void* args[] = {&out};
    CHECK(hipModuleLoad(&module, argv[1]));
    CHECK(hipModuleGetFunction(&kernel, module, "from_shared"));
    CHECK(hipModuleGetGlobal((void**)&shared, nullptr, module, "shared"));
    fill(shared, 1);
    CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, N, 1, 1, 0, nullptr, args, nullptr));
    show("out", out);
}
