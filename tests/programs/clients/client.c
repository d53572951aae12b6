// One round trip through the GPU. The tests build it to reach HIP in each of the ways that real programs do.
#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(BY_DLSYM) || defined(BY_DLVSYM) || defined(BY_PROC_ADDRESS)
static void* find(const char* name) {
    void* hip = dlopen(getenv("HIP_LIBRARY"), RTLD_NOW | RTLD_LOCAL);
    // A probe for something absent must stay honest.
    if (!hip || dlsym(hip, "hipNoSuchFunction") || dlsym(RTLD_DEFAULT, name)) exit(2);
#if defined(BY_DLSYM)
    return dlsym(hip, name);
#elif defined(BY_DLVSYM)
    return dlvsym(hip, name, "hip_4.2");
#else
    void* function = NULL;
    ((typeof(hipGetProcAddress)*)dlsym(hip, "hipGetProcAddress"))(name, &function, HIP_VERSION_MAJOR * 100, 0, NULL);
    return function;
#endif
}
#define HIP(name) ((typeof(name)*)find(#name))
#elif defined(BY_POINTER)
typeof(hipMalloc)* volatile hipMalloc_pointer = hipMalloc;
typeof(hipMemcpy)* volatile hipMemcpy_pointer = hipMemcpy;
#define HIP(name) name##_pointer
#else
#define HIP(name) name
#endif

#ifdef IN_CONSTRUCTOR
__attribute__((constructor))
#endif
int round_trip(void) {
    char text[] = "there and back", back[sizeof text] = "";
    void* device;
#ifdef FIRST_CALL
    if (((int (*)(int))find(FIRST_CALL))(0)) exit(4);
#endif
    if (HIP(hipMalloc)(&device, sizeof text) || HIP(hipMemcpy)(device, text, sizeof text, hipMemcpyHostToDevice) ||
        HIP(hipMemcpy)(back, device, sizeof text, hipMemcpyDeviceToHost))
        exit(3);
    return puts(back) < 0;
}

#ifndef AS_LIBRARY
int main(void) { return round_trip(); }
#endif
