// After ROCm/MIOpen 3299. A blocking copy between device buffers runs on the null stream, which does not wait for the
// non-blocking stream that fills its source.
// A perfect tool says: the copy reads dev1, which `produce` writes on stream1, with no order between them.
#include "report.h"

__global__ void produce(float* out, int rounds) {
    float x = threadIdx.x;
    for (int i = 0; i < rounds; i++) x = x * .5f + 1;
    out[threadIdx.x] = x;
}

int main(int argc, char** argv) {
    float* hidden = uploaded(std::vector<float>(64));
    float* kept = uploaded(std::vector<float>(64));
    hipStream_t stream;
    OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    produce<<<1, 64, 0, stream>>>(hidden, 20000);
    if (is_fixed(argc, argv)) OK(hipMemcpyAsync(kept, hidden, 256, hipMemcpyDeviceToDevice, stream));
    else OK(hipMemcpy(kept, hidden, 256, hipMemcpyDeviceToDevice));  // mistake
    return outcome(downloaded(kept, 64)[5] == 2);
}
