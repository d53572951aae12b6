// What the programs share. Each has named cases, and runs the one that its first argument names.
#pragma once
#include <hip/hip_runtime.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <unistd.h>
#include <vector>

#define EXPECT(...) \
    do { \
        if (!(__VA_ARGS__)) { \
            fprintf(stderr, "%s:%d: expected %s\n", __FILE_NAME__, __LINE__, #__VA_ARGS__); \
            _exit(1); \
        } \
    } while (0)

#define GIVES(status, ...) \
    do { \
        hipError_t got = (__VA_ARGS__); \
        if (got != (status)) { \
            fprintf(stderr, "%s:%d: %s gave %s\n", __FILE_NAME__, __LINE__, #__VA_ARGS__, hipGetErrorName(got)); \
            _exit(1); \
        } \
    } while (0)

#define OK(...) GIVES(hipSuccess, __VA_ARGS__)

inline std::map<std::string, void (*)()> cases;
inline char **arguments;

#define CASE(name) \
    static void case_##name(); \
    static const bool added_##name = cases[#name] = case_##name; \
    static void case_##name()

template <class T> T *on_device(size_t count) {
    T *pointer;
    OK(hipMalloc(&pointer, count * sizeof(T)));
    return pointer;
}

template <class T> T *upload(const std::vector<T> &values) {
    T *pointer = on_device<T>(values.size());
    OK(hipMemcpy(pointer, values.data(), values.size() * sizeof(T), hipMemcpyHostToDevice));
    return pointer;
}

template <class T> std::vector<T> download(const T *pointer, size_t count) {
    std::vector<T> values(count);
    OK(hipMemcpy(values.data(), pointer, count * sizeof(T), hipMemcpyDeviceToHost));
    return values;
}

template <class T> T *pinned(size_t count) {
    T *pointer;
    OK(hipHostMalloc(&pointer, count * sizeof(T)));
    memset(pointer, 0, count * sizeof(T));
    return pointer;
}

inline hipStream_t new_stream() {
    hipStream_t stream;
    OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    return stream;
}

inline std::vector<int> counting(size_t count, int first = 0) {
    std::vector<int> values(count);
    for (int &value : values) value = first++;
    return values;
}

inline void finish() {
    OK(hipGetLastError());
    OK(hipDeviceSynchronize());
}

__global__ void add(int *values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

int main(int count, char **given) {
    EXPECT(count >= 2 && cases.count(given[1]));
    arguments = given;
    cases[given[1]]();
}
