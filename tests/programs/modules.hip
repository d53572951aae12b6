// Kernels of one name from a bare code object, a bundle and a compressed bundle, each freed as soon as it is loaded,
// and from a file. The bundles hold code for other GPUs too.
// module: -DSALT=2 --no-gpu-bundle-output
// module: -DSALT=3 --offload-arch=gfx90a --offload-arch=gfx942
// module: -DSALT=5 --offload-arch=gfx90a --offload-arch=gfx942 --offload-compress
// dump: hipModuleLaunchKernel(f=blend
// dump: extra=(dev1, 3, 0x4059000000000000)
// info: gfx90a
// info: gfx942
#include "common.h"

int main(int argc, char** argv) {
    struct {
        int* data = upload(1);
        char small = 3;
        double large = 100;
    } args;
    void* params[] = {&args.data, &args.small, &args.large};
    size_t size = sizeof args;
    void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &args, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
    for (int i = 1; i <= argc; i++) {
        hipModule_t module;
        hipFunction_t blend;
        if (i < argc) {
            char* image = slurp(argv[i]);
            CHECK(hipModuleLoadData(&module, image));
            CHECK(hipModuleGetFunction(&blend, module, "blend"));
            memset(image, 0, 64);
            free(image);
        } else {
            CHECK(hipModuleLoad(&module, argv[2]));
            CHECK(hipModuleGetFunction(&blend, module, "blend"));
        }
        void* bias;
        CHECK(hipModuleGetGlobal(&bias, nullptr, module, "bias"));
        if (i % 2) CHECK(hipMemcpyHtoD(bias, &i, sizeof i));
        CHECK(hipModuleLaunchKernel(blend, 1, 1, 1, N, 1, 1, 0, nullptr, i % 2 ? params : nullptr, i % 2 ? nullptr : extra));
        show("data", args.data);
        CHECK(hipModuleUnload(module));
    }
}
