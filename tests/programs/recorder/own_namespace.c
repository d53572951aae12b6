// Loads HIP into a namespace of its own. With `run COMMAND`, uses it and runs that.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char** argv) {
    void *hip = dlmopen(LM_ID_NEWLM, getenv("HIP_LIBRARY"), RTLD_NOW), *device;
    if (!hip) return 1;
    int (*allocate)(void**, size_t) = dlsym(hip, "hipMalloc"), (*fill)(void*, int, size_t) = dlsym(hip, "hipMemset");
    if (argc > 1 && (allocate(&device, 4) || fill(device, 0, 4))) return 2;
    _exit(argc > 2 && system(argv[2]));
}
