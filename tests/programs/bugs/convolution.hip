// A convolution by the algorithm that needs the most workspace, which gets all of it or half; or into too small an output.
#include <miopen/miopen.h>

#include <algorithm>
#include <string>

#include "../common.h"

miopenTensorDescriptor_t tensor(int side) {
    miopenTensorDescriptor_t made;
    EXPECT(!miopenCreateTensorDescriptor(&made) && !miopenSet4dTensorDescriptor(made, miopenFloat, 1, 1, side, side));
    return made;
}

int main(int, char** argv) {
    std::string name = argv[1];
    miopenHandle_t handle;
    miopenConvolutionDescriptor_t convolution;
    EXPECT(!miopenCreate(&handle) && !miopenCreateConvolutionDescriptor(&convolution));
    EXPECT(!miopenInitConvolutionDescriptor(convolution, miopenConvolution, 1, 1, 1, 1, 1, 1));
    miopenTensorDescriptor_t image = tensor(8), filter = tensor(3);
    int *x = upload(1 << 20), *w = upload(1 << 20), *workspace = device_ints(1024);
    bool small = name == "small-output";
    int* y = small ? device_ints(8 * 8 - 1) : device_ints();
    size_t divisor = name == "enough" || small ? 1 : 2, count;

    miopenStatus_t status;
    if (name == "short-after-find") {
        miopenConvAlgoPerf_t found[4];
        int listed;
        float one = 1, zero = 0;
        EXPECT(!miopenFindConvolutionForwardAlgorithm(handle, image, x, filter, w, convolution, image, y, 4, &listed, found, workspace, 4096, false));
        auto chosen = *std::max_element(found, found + listed, [](auto a, auto b) { return a.memory < b.memory; });
        status = miopenConvolutionForward(handle, &one, image, x, filter, w, convolution, chosen.fwd_algo, &zero, image, y, workspace, chosen.memory / divisor);
    } else {
        miopenConvSolution_t found[8];
        EXPECT(!miopenConvolutionForwardGetSolution(handle, filter, image, convolution, image, 8, &count, found));
        auto chosen = *std::max_element(found, found + count, [](auto a, auto b) { return a.workspace_size < b.workspace_size; });
        size_t size;
        EXPECT(!miopenConvolutionForwardGetSolutionWorkspaceSize(handle, filter, image, convolution, image, chosen.solution_id, &size));
        // Other descriptors that hold the same.
        status = miopenConvolutionForwardImmediate(handle, tensor(3), w, tensor(8), x, convolution, image, y, workspace, size / divisor, chosen.solution_id);
        if (name == "short-then-enough") {
            EXPECT(status != miopenStatusSuccess);
            status = miopenConvolutionForwardImmediate(handle, filter, w, image, x, convolution, image, y, workspace, size, chosen.solution_id);
        }
    }
    if (status == miopenStatusSuccess && !small) show("y", y);
    return status;
}
