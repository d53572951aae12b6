// After ROCm/legacy-rocm-build 253. A function that selects is trusted to keep a load from happening, but both of its
// arguments are evaluated, so a missing neighbour is read from far outside the image.
// A perfect tool says: `smooth` reads outside dev1, with the line of the load.
#include "report.h"

__device__ __noinline__ float select(bool first, float a, float b) { return first ? a : b; }

template <bool branches> __global__ void smooth(const float* image, const unsigned* neighbours, float* out) {
    const unsigned at = neighbours[threadIdx.x];
    if (branches) out[threadIdx.x] = at != ~0u ? image[at] : 0;
    else out[threadIdx.x] = select(at != ~0u, image[at], 0);
}

int main(int argc, char** argv) {
    std::vector<unsigned> neighbours(64);
    for (unsigned i = 0; i < 64; i++) neighbours[i] = i - 1;
    float *image = uploaded(std::vector<float>(64, 7)), *out = uploaded(std::vector<float>(64, 1));
    const unsigned* table = uploaded(neighbours);
    (is_fixed(argc, argv) ? smooth<true> : smooth<false>)<<<1, 64>>>(image, table, out);  // mistake
    return outcome(downloaded(out, 64)[0] == 0);
}
