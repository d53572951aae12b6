// Uploads MEGABYTES of noise, of which the last kernel uses one. Arguments: MEGABYTES apart|inside works|faults
#include <vector>

#include "../common.h"

constexpr size_t MEGABYTE = 1 << 20, WORDS = MEGABYTE / sizeof(unsigned), STRIDE = WORDS / N;

__global__ void prepare(unsigned* data, unsigned last) {
    data[threadIdx.x * STRIDE] ^= threadIdx.x;
    data[WORDS - 1] = last;
}

// The last word says how far off it writes, so a fault depends on what an earlier kernel left at the very end.
__global__ void scatter(unsigned* data) {
    size_t at = threadIdx.x * STRIDE;
    data[at + 1 + (data[WORDS - 1] == 12345 ? size_t(1) << 36 : 0)] += data[at] * 3;
}

int main(int, char** argv) {
    size_t count = atoi(argv[1]);
    bool is_inside = !strcmp(argv[2], "inside"), faults = !strcmp(argv[3], "faults");
    std::vector<uint64_t> noise(MEGABYTE / 8);
    uint64_t state = 1;
    char* arena = is_inside ? (char*)device_ints(count * WORDS) : nullptr;
    unsigned* chosen;
    for (size_t i = 0; i < count; i++) {
        for (auto& word : noise) word = (state ^= state << 13, state ^= state >> 7, state ^= state << 17);
        auto* part = is_inside ? (unsigned*)(arena + i * MEGABYTE) : (unsigned*)device_ints(WORDS);
        CHECK(hipMemcpy(part, noise.data(), MEGABYTE, hipMemcpyHostToDevice));
        if (i == count / 2) chosen = part;
    }
    prepare<<<1, N>>>(chosen, faults ? 12345 : 1);
    scatter<<<1, N>>>(chosen);
    GIVES(hipDeviceSynchronize(), faults ? hipErrorIllegalAddress : hipSuccess);
    if (faults) return 1;
    show("chosen", (int*)chosen);
}
