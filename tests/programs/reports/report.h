// What the programs here share. Each rebuilds a public bug report, and the argument `fixed` removes its mistake.
#pragma once
#include <hip/hip_runtime.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define OK(call)                                                    \
    do {                                                            \
        if (hipError_t status = (call)) {                           \
            printf("line %d: %s\n", __LINE__, hipGetErrorName(status));\
            exit(1);                                                \
        }                                                           \
    } while (0)

inline bool is_fixed(int argc, char** argv) { return argc > 1 && !strcmp(argv[1], "fixed"); }

template <class T> T* uploaded(const std::vector<T>& values) {
    T* device;
    OK(hipMalloc(&device, values.size() * sizeof(T)));
    OK(hipMemcpy(device, values.data(), values.size() * sizeof(T), hipMemcpyHostToDevice));
    return device;
}

template <class T> std::vector<T> downloaded(const T* device, size_t count) {
    std::vector<T> values(count);
    OK(hipDeviceSynchronize());
    OK(hipMemcpy(values.data(), device, count * sizeof(T), hipMemcpyDeviceToHost));
    return values;
}

inline int outcome(bool right) {
    puts(right ? "PASS" : "FAIL");
    return !right;
}
