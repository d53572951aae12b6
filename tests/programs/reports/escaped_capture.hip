// After spiriMirror/libuipc 472 (reported on CUDA). One of a solver's kernels is launched on the null stream while the
// others are captured on a non-blocking one. It runs once, there and then, and the graph goes on with its first result.
// A perfect tool says: `precondition` was launched outside the capture, so the graph never runs it.
#include "report.h"

__global__ void residual(const float* x, float* r) { r[threadIdx.x] = 8 - x[threadIdx.x]; }
__global__ void precondition(const float* r, float* z) { z[threadIdx.x] = r[threadIdx.x] / 2; }
__global__ void advance(const float* z, float* x) { x[threadIdx.x] += z[threadIdx.x]; }

int main(int argc, char** argv) {
    const std::vector<float> zeros(64);
    float *x = uploaded(zeros), *r = uploaded(zeros), *z = uploaded(zeros);
    hipStream_t stream;
    OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
    residual<<<1, 64, 0, stream>>>(x, r);
    precondition<<<1, 64, 0, is_fixed(argc, argv) ? stream : nullptr>>>(r, z);  // mistake
    advance<<<1, 64, 0, stream>>>(z, x);
    hipGraph_t graph;
    hipGraphExec_t iteration;
    OK(hipStreamEndCapture(stream, &graph));
    OK(hipGraphInstantiate(&iteration, graph, nullptr, nullptr, 0));
    OK(hipDeviceSynchronize());
    for (int i = 0; i < 20; i++) OK(hipGraphLaunch(iteration, stream));
    return outcome(std::fabs(downloaded(x, 64)[0] - 8) < 1e-3);
}
