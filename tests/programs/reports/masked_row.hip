// After ggml-org/llama.cpp 19098. A row of attention that is wholly masked has weights that sum to zero, and is divided by
// that sum. The mask is full of infinities on purpose.
// A perfect tool says: `normalise` made the first NaNs, from inputs that had none.
#include "report.h"

__global__ void weigh(const float* scores, const float* mask, float* weights) {
    const int i = blockIdx.x * 16 + threadIdx.x;
    weights[i] = expf(scores[i] + mask[i]);
}
__global__ void normalise(const float* weights, float* out, bool guarded) {
    float sum = 0;
    for (int i = 0; i < 16; i++) sum += weights[blockIdx.x * 16 + i];
    const int i = blockIdx.x * 16 + threadIdx.x;
    out[i] = guarded && sum == 0 ? 0 : weights[i] / sum;
}
__global__ void project(const float* attention, float* out) {
    float sum = 0;
    for (int row = 0; row < 8; row++) sum += attention[row * 16 + threadIdx.x];
    out[threadIdx.x] = sum;
}

int main(int argc, char** argv) {
    std::vector<float> mask(128);
    for (int i = 0; i < 128; i++) mask[i] = i % 16 > i / 16 || i / 16 == 5 ? -INFINITY : 0;
    const std::vector<float> quarters(128, .25f);
    float *scores = uploaded(quarters), *masks = uploaded(mask), *weights = uploaded(quarters);
    float *attention = uploaded(quarters), *out = uploaded(quarters);
    weigh<<<8, 16>>>(scores, masks, weights);
    normalise<<<8, 16>>>(weights, attention, is_fixed(argc, argv));  // mistake
    project<<<1, 16>>>(attention, out);
    return outcome(!std::isnan(downloaded(out, 16)[0]));
}
