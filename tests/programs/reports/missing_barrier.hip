// After 1bit-MONSTER 465. One thread puts a running maximum into shared memory, and every wave reads it with no barrier.
// The program happens to pass.
// A perfect tool says: in `attend`, two waves use the same shared memory with no barrier between.
#include "report.h"

__global__ void attend(const float* scores, float* out, bool barrier) {
    __shared__ float largest;
    if (threadIdx.x == 0) {
        float most = scores[0];
        for (int i = 1; i < 8; i++) most = fmaxf(most, scores[i]);
        largest = most;
    }
    if (barrier) __syncthreads();
    out[threadIdx.x] = scores[threadIdx.x] - *(volatile float*)&largest;
}

int main(int argc, char** argv) {
    float *scores = uploaded(std::vector<float>(256, 4)), *out = uploaded(std::vector<float>(256, 1));
    attend<<<1, 256>>>(scores, out, is_fixed(argc, argv));  // mistake
    return outcome(downloaded(out, 256)[200] == 0);
}
