// Keeps a number, across the range `later`, where no checkpoint can read it. The argument says where.
#include <roctracer/roctx.h>

#include <string>

#include "../common.h"

__global__ void count_in_static(int* out) {
    static int count;
    *out = ++count;
}

__global__ void allocate(int** place) { *(*place = (int*)malloc(sizeof(int))) = 7; }

__global__ void fetch(int* out, int** place) { *out = **place; }

struct Number {
    __device__ virtual int value() const { return 7; }
};

__global__ void construct(void* place) { new (place) Number; }

__global__ void ask(int* out, Number* number) { *out = number->value(); }

int main(int, char** argv) {
    std::string where = argv[1];
    int *out = upload(1), **place = (int**)device_ints();
    if (where == "static") {
        count_in_static<<<1, 1>>>(out);
        roctxRangePush("later");
        count_in_static<<<1, 1>>>(out);
    } else if (where == "heap") {
        allocate<<<1, 1>>>(place);
        roctxRangePush("later");
        fetch<<<1, 1>>>(out, place);
    } else if (where == "virtual") {
        construct<<<1, 1>>>(place);
        roctxRangePush("later");
        ask<<<1, 1>>>(out, (Number*)place);
    } else {
        hipMemAllocationProp kind{};
        kind.type = hipMemAllocationTypePinned;
        kind.location = {hipMemLocationTypeDevice, 0};
        hipMemAccessDesc access{kind.location, hipMemAccessFlagsProtReadWrite};
        hipMemGenericAllocationHandle_t memory;
        size_t size = 2 << 20;
        void* window;
        CHECK(hipMemCreate(&memory, size, &kind, 0));
        CHECK(hipMemAddressReserve(&window, size, 0, nullptr, 0));
        auto map = [&] {
            CHECK(hipMemMap(window, size, 0, memory, 0));
            CHECK(hipMemSetAccess(window, size, &access, 1));
        };
        map();
        upload(2, (int*)window);
        CHECK(hipMemUnmap(window, size));
        roctxRangePush("later");
        map();
        mix<<<1, N>>>(out, (int*)window, 1);
    }
    show("out", out);
}
