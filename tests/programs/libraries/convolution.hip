// Each way of running a convolution.
#include "miopen.h"

// MIOpen exports these, and its header lacks them.
extern "C" {
miopenStatus_t miopenHiddenGetConvolutionFindMode(miopenConvolutionDescriptor_t, int*);
miopenStatus_t miopenHiddenSetConvolutionFindMode(miopenConvolutionDescriptor_t, int);
miopenStatus_t miopenGetTensorCastType(miopenTensorDescriptor_t, miopenDataType_t*);
miopenStatus_t miopenConvolutionABBackwardWeightsGetWorkSpaceSize(miopenAlphaBetaCase_t, miopenTensorDescriptor_t, miopenTensorDescriptor_t,
                                                                  miopenTensorDescriptor_t, miopenConvolutionDescriptor_t, size_t*);
}

struct Problem {
    Tensor x{{1, 4, 8, 8}}, w{{4, 4, 3, 3}}, y{{1, 4, 4, 4}};
    miopenConvolutionDescriptor_t conv;

    Problem() {
        OK(miopenCreateConvolutionDescriptor(&conv));
        OK(miopenInitConvolutionDescriptor(conv, miopenConvolution, 1, 1, 2, 2, 1, 1));
    }
};

// Direct needs no workspace, so the program gives none.
void direct() {
    auto [x, w, y, conv] = Problem();
    miopenConvAlgoPerf_t result;
    int found;
    OK(miopenFindConvolutionForwardAlgorithm(handle, T(x), T(w), conv, T(y), 1, &found, &result, nullptr, 0, false));
    EXPECT(found == 1 && result.fwd_algo == miopenConvolutionFwdAlgoDirect);
    OK(miopenConvolutionForward(handle, &one, T(x), T(w), conv, result.fwd_algo, &zero, T(y), nullptr, 0));
    y.show();
}

void backward() {
    auto [x, w, y, conv] = Problem();
    miopenConvAlgoPerf_t results[4];
    int found;
    size_t size;
    OK(miopenConvolutionForwardGetWorkSpaceSize(handle, w.desc, x.desc, conv, y.desc, &size));
    OK(miopenConvolutionBackwardDataGetWorkSpaceSize(handle, y.desc, w.desc, conv, x.desc, &size));
    void* space = room(size);
    OK(miopenFindConvolutionBackwardDataAlgorithm(handle, T(y), T(w), conv, T(x), 4, &found, results, space, size, false));
    OK(miopenConvolutionBackwardData(handle, &one, T(y), T(w), conv, miopenConvolutionBwdDataAlgoGEMM, &zero, T(x), space, size));
    x.show();
    OK(miopenConvolutionBackwardWeightsGetWorkSpaceSize(handle, y.desc, x.desc, conv, w.desc, &size));
    space = room(size);
    OK(miopenFindConvolutionBackwardWeightsAlgorithm(handle, T(y), T(x), conv, T(w), 4, &found, results, space, size, false));
    OK(miopenConvolutionBackwardWeights(handle, &one, T(y), T(x), conv, miopenConvolutionBwdWeightsAlgoDirect, &zero, T(w), space, size));
    w.show();
    Tensor bias({1, 4, 1, 1});
    OK(miopenConvolutionForwardBias(handle, &one, T(bias), &zero, T(y)));
    OK(miopenConvolutionBackwardBias(handle, &one, T(y), &zero, T(bias)));
    bias.show();
}

#define IMMEDIATE(DIRECTION, a, b, result)                                                                                       \
    {                                                                                                                            \
        size_t count, size;                                                                                                      \
        miopenConvSolution_t found[8];                                                                                           \
        OK(miopenConvolution##DIRECTION##GetSolutionCount(handle, a.desc, b.desc, conv, result.desc, &count));                   \
        OK(miopenConvolution##DIRECTION##GetSolution(handle, a.desc, b.desc, conv, result.desc, 8, &count, found));              \
        while (found[count - 1].algorithm != miopenConvolutionAlgoDirect) EXPECT(--count);                                       \
        uint64_t id = found[count - 1].solution_id;                                                                              \
        OK(miopenConvolution##DIRECTION##GetSolutionWorkspaceSize(handle, a.desc, b.desc, conv, result.desc, id, &size));        \
        OK(miopenConvolution##DIRECTION##CompileSolution(handle, a.desc, b.desc, conv, result.desc, id));                        \
        OK(miopenConvolution##DIRECTION##Immediate(handle, T(a), T(b), conv, T(result), room(size), size, id));                  \
        result.show();                                                                                                           \
    }

void immediate() {
    auto [x, w, y, conv] = Problem();
    IMMEDIATE(Forward, w, x, y)
}

void immediate_backward() {
    auto [x, w, y, conv] = Problem();
    IMMEDIATE(BackwardData, y, w, x)
    IMMEDIATE(BackwardWeights, y, x, w)
}

// Find 2.0, with a solution that is saved and loaded again.
void solutions() {
    auto [x, w, y, conv] = Problem();
    miopenProblem_t problem;
    miopenFindOptions_t options;
    miopenTensorArgument_t tensors[] = {
        {miopenTensorConvolutionX, &x.desc, x.data}, {miopenTensorConvolutionW, nullptr, w.data}, {miopenTensorConvolutionY, nullptr, y.data}};
    // Other modes give only the solver that an earlier run timed as the fastest, which varies with the machine's load.
    OK(miopenSetConvolutionFindMode(conv, miopenConvolutionFindModeNormal));
    OK(miopenCreateConvProblem(&problem, conv, miopenProblemDirectionForward));
    OK(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionX, x.desc));
    OK(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionW, w.desc));
    OK(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionY, y.desc));
    OK(miopenCreateFindOptions(&options));
    OK(miopenSetFindOptionTuning(options, 0));
    OK(miopenSetFindOptionResultsOrder(options, miopenFindResultsOrderByWorkspaceSize));
    OK(miopenSetFindOptionWorkspaceLimit(options, 1 << 16));
    OK(miopenSetFindOptionAttachBinaries(options, 1));
    OK(miopenSetFindOptionPreallocatedWorkspace(options, room(1 << 16), 1 << 16));
    OK(miopenSetFindOptionPreallocatedTensor(options, miopenTensorConvolutionX, x.data));
    miopenSolution_t found[4], loaded;
    size_t count, size;
    OK(miopenFindSolutions(handle, problem, options, found, &count, 4));
    uint64_t solver;
    miopenConvAlgorithm_t algorithm;
    float time;
    OK(miopenGetSolutionTime(found[0], &time));
    OK(miopenGetSolutionSolverId(found[0], &solver));
    OK(miopenGetSolverIdConvAlgorithm(solver, &algorithm));
    EXPECT(algorithm == miopenConvolutionAlgoDirect);
    OK(miopenGetSolutionSize(found[0], &size));
    std::vector<char> saved(size);
    OK(miopenSaveSolution(found[0], saved.data()));
    OK(miopenLoadSolution(&loaded, saved.data(), size));
    OK(miopenGetSolutionWorkspaceSize(loaded, &size));
    OK(miopenRunSolution(handle, loaded, 3, tensors, room(size), size));
    y.show();
    while (count) OK(miopenDestroySolution(found[--count]));
    OK(miopenDestroyFindOptions(options));
    OK(miopenDestroyProblem(problem));
}

void getters() {
    auto [x, w, y, conv] = Problem();
    miopenConvolutionMode_t mode;
    miopenConvolutionFindMode_t find_mode;
    int n[6], pads[] = {1, 2}, ones[] = {1, 1}, twos[] = {2, 2};
    OK(miopenGetConvolutionDescriptor(conv, &mode, n, n + 1, n + 2, n + 3, n + 4, n + 5));
    OK(miopenGetConvolutionForwardOutputDim(conv, x.desc, w.desc, n, n + 1, n + 2, n + 3));
    size_t size;
    miopenDataType_t type;
    OK(miopenConvolutionABBackwardWeightsGetWorkSpaceSize(BILINEAR, x.desc, y.desc, w.desc, conv, &size));
    OK(miopenHiddenSetConvolutionFindMode(conv, miopenConvolutionFindModeHybrid));
    OK(miopenHiddenGetConvolutionFindMode(conv, n));
    OK(miopenSetTensorCastType(y.desc, miopenFloat8_fnuz));
    OK(miopenGetTensorCastType(y.desc, &type));
    OK(miopenInitConvolutionNdDescriptor(conv, 2, pads, twos, ones, miopenTranspose));
    OK(miopenSetTransposeConvOutputPadding(conv, 0, 1));
    OK(miopenSetTransposeConvNdOutputPadding(conv, 2, ones));
    OK(miopenGetConvolutionNdForwardOutputDim(conv, x.desc, w.desc, n, n + 1));
    OK(miopenGetConvolutionNdDescriptor(conv, 2, n, pads, twos, ones, &mode));
    OK(miopenGetConvolutionSpatialDim(conv, n));
    OK(miopenSetConvolutionGroupCount(conv, 2));
    OK(miopenGetConvolutionGroupCount(conv, n));
    OK(miopenSetConvolutionAttribute(conv, MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC, 1));
    OK(miopenGetConvolutionAttribute(conv, MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC, n));
    OK(miopenSetConvolutionFindMode(conv, miopenConvolutionFindModeFast));
    OK(miopenGetConvolutionFindMode(conv, &find_mode));
    OK(miopenDestroyConvolutionDescriptor(conv));
}

int main(int argc, char** argv) {
    return run_cases(argc, argv, {{"direct", direct}, {"backward", backward}, {"immediate", immediate},
                                  {"immediate-backward", immediate_backward}, {"solutions", solutions}, {"getters", getters}});
}
