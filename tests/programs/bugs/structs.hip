// Passes structs with bytes that differ in each run and that no kernel reads. The argument adds another difference.
#include <string>

#include "../common.h"

struct Walk {
    int step;
    int padding;
    void* cursor;
};

struct Empty {
    char padding;
};

__global__ void walk(int* data, Walk walk, Empty, int salt) { data[threadIdx.x] += walk.step + salt; }

struct Scale {
    long factor, offset;
};

__global__ void scale(int* data, Scale by) { data[threadIdx.x] = data[threadIdx.x] * by.factor + by.offset; }

__global__ void stamp(int* data) { data[threadIdx.x] += wall_clock64(); }

int main(int argc, char** argv) {
    std::string variant = argv[argc - 1];
    int *data = upload(1), *scratch[] = {device_ints(), device_ints()};
    for (int round = 0; round < 2; round++) {
        bool is_late = round == 1;
        upload(2 + (is_late && variant == "upload"));
        walk<<<1, N>>>(data, Walk{1, getpid(), variant.size() % 2 ? &variant : nullptr}, Empty{char(getpid())}, is_late && variant == "salt");
        scale<<<1, N>>>(data, Scale{3, is_late && variant == "member"});
        // As a caching allocator may choose.
        int* block = scratch[variant == "other-block"];
        mix<<<1, N>>>(block, data, 1);
        mix<<<1, N>>>(data, block, 1);
        if (is_late && variant == "clock") stamp<<<1, N>>>(data);
        show("data", data);
    }
}
