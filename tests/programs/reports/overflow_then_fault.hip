// After ROCm/hip-ep 185. A residual stream overflows f16, its norm turns the infinities into NaNs, the router then picks no
// expert, and the kernel after that faults on the index.
// A perfect tool says: `use_expert` faulted, and the trouble began earlier, where `scale` overflowed and `norm` made NaNs.
#include <hip/hip_fp16.h>

#include "report.h"

__global__ void scale(__half* x, float by) { x[threadIdx.x] = __half2float(x[threadIdx.x]) * by; }
__global__ void norm(const __half* x, float* logits) {
    float squares = 0;
    for (int i = 0; i < 32; i++) squares += __half2float(x[i]) * __half2float(x[i]);
    logits[threadIdx.x] = __half2float(x[threadIdx.x]) / sqrtf(squares);
}
__global__ void route(const float* logits, unsigned* chosen) {
    unsigned best = ~0u;
    float most = -1e30f;
    for (unsigned i = 0; i < 32; i++)
        if (logits[i] > most) most = logits[best = i];
    *chosen = best;
}
__global__ void use_expert(const float* experts, const unsigned* chosen, float* out) {
    out[threadIdx.x] = experts[size_t(*chosen) * 32 + threadIdx.x];
}

int main(int argc, char** argv) {
    __half* x = uploaded(std::vector<__half>(32, __half(1.f)));
    float *logits = uploaded(std::vector<float>(32)), *out = uploaded(std::vector<float>(32));
    float* experts = uploaded(std::vector<float>(32 * 32, 3));
    unsigned* chosen = uploaded(std::vector<unsigned>(1));
    for (int layer = 0; layer < 6; layer++) {
        scale<<<1, 32>>>(x, is_fixed(argc, argv) ? 2 : 20);
        norm<<<1, 32>>>(x, logits);  // mistake
        route<<<1, 1>>>(logits, chosen);
        use_expert<<<1, 32>>>(experts, chosen, out);
    }
    return outcome(downloaded(out, 32)[0] == 3);
}
