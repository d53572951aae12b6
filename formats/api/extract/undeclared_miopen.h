// Functions that libMIOpen exports, but that miopen.h does not declare.
// `strings libMIOpen.so` shows the signatures of the first two, which the library keeps for its log.
#include <miopen/miopen.h>

extern "C" {

miopenStatus_t miopenGetTensorCastType(miopenTensorDescriptor_t tensorDesc, miopenDataType_t& cast_type);
miopenStatus_t miopenConvolutionABBackwardWeightsGetWorkSpaceSize(
    miopenAlphaBetaCase_t alpha_beta_case, miopenTensorDescriptor_t inputTensorDesc,
    miopenTensorDescriptor_t outputTensorDesc, miopenTensorDescriptor_t weightsTensorDesc,
    miopenConvolutionDescriptor_t convDesc, size_t* buffer_size);

miopenStatus_t miopenHiddenGetConvolutionFindMode(miopenConvolutionDescriptor_t convDesc, int* findMode);
miopenStatus_t miopenHiddenSetConvolutionFindMode(miopenConvolutionDescriptor_t convDesc, int findMode);
}
