// After ROCm/rocm-libraries 12121. A library polls a stream that it had abandoned whenever it next launches, and one such
// launch is inside the caller's capture.
// A perfect tool says: hipStreamQuery of another stream invalidated the capture.
#include "report.h"

__global__ void convolve(float* x) { x[threadIdx.x] += 1; }

static hipStream_t abandoned;

static void forward(float* x, hipStream_t stream, bool careful) {
    hipStreamCaptureStatus capture;
    OK(hipStreamIsCapturing(stream, &capture));
    if (!careful || capture == hipStreamCaptureStatusNone) (void)hipStreamQuery(abandoned);  // mistake
    (void)hipGetLastError();
    convolve<<<1, 64, 0, stream>>>(x);
    OK(hipGetLastError());
}

int main(int argc, char** argv) {
    float *x = uploaded(std::vector<float>(64)), *scratch = uploaded(std::vector<float>(64));
    hipStream_t stream;
    OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    OK(hipStreamCreateWithFlags(&abandoned, hipStreamNonBlocking));
    convolve<<<1, 64, 0, abandoned>>>(scratch);
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    forward(x, stream, is_fixed(argc, argv));
    hipGraph_t graph;
    hipGraphExec_t step;
    OK(hipStreamEndCapture(stream, &graph));
    OK(hipGraphInstantiate(&step, graph, nullptr, nullptr, 0));
    OK(hipGraphLaunch(step, stream));
    return outcome(downloaded(x, 64)[0] == 1);
}
