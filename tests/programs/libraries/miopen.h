// What the programs that call MIOpen share. Each runs the cases that its arguments name.
#pragma once
#define MIOPEN_BETA_API 1
#include <miopen/miopen.h>

#include <map>
#include <string>
#include <vector>

#include "../common.h"

#define OK(call) EXPECT((call) == miopenStatusSuccess)
// For what a build of MIOpen or a GPU may lack. Its status must still be the same at replay.
#define TRY(call) [&] { auto status = (call); if (status) printf("line %d: status %d\n", __LINE__, status); return !status; }()
// A tensor as two arguments.
#define T(tensor) (tensor).desc, (tensor).data

inline miopenHandle_t handle;
inline float one = 1, zero = 0;

inline void* room(size_t size) {
    void* data;
    CHECK(hipMalloc(&data, size + 4));
    CHECK(hipMemset(data, 0, size + 4));
    return data;
}

inline void digest(const void* data, size_t size) {
    std::vector<int> host(size / 4 + 1);
    CHECK(hipMemcpy(host.data(), data, size, hipMemcpyDeviceToHost));
    print("result", host.data(), host.size());
}

// Floats start as positive numbers that no order of summing leaves alike, and integers as 0 and 1.
struct Tensor {
    miopenTensorDescriptor_t desc;
    void* data;
    size_t size;

    Tensor(std::vector<int> dims, miopenDataType_t type = miopenFloat) {
        static unsigned seed = 1;
        OK(miopenCreateTensorDescriptor(&desc));
        OK(miopenSetTensorDescriptor(desc, type, dims.size(), dims.data(), nullptr));
        OK(miopenGetTensorNumBytes(desc, &size));
        std::vector<char> host(size);
        auto fill = [&](auto element, bool is_whole) {
            for (size_t i = 0; i < size / sizeof element; i++) {
                seed = seed * 1103515245 + 12345;
                ((decltype(element)*)host.data())[i] = is_whole ? seed >> 16 & 1 : (seed >> 16) / 65521.0 + 0.1;
            }
        };
        if (type == miopenFloat) fill(0.f, false);
        if (type == miopenDouble) fill(0.0, false);
        if (type == miopenHalf) fill(_Float16(0), false);
        if (type == miopenInt32) fill(0, true);
        if (type == miopenInt64) fill(0L, true);
        CHECK(hipMalloc(&data, size));
        CHECK(hipMemcpy(data, host.data(), size, hipMemcpyHostToDevice));
    }

    void show() const { digest(data, size); }
};

inline int run_cases(int argc, char** argv, std::map<std::string, void (*)()> cases) {
    OK(miopenCreate(&handle));
    for (int i = 1; i < argc; i++) cases.at(argv[i])();
    OK(miopenDestroy(handle));
    return 0;
}
