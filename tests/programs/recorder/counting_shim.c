// Another tool's preloaded library, which wraps hipMalloc in the usual way.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int hipMalloc(void** pointer, size_t size) {
    printf("the shim saw %zu bytes\n", size);
    return ((int (*)(void**, size_t))dlsym(RTLD_NEXT, "hipMalloc"))(pointer, size);
}
