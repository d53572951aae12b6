// MIOpen makes NaNs that nothing reads back, in a buffer whose type only its descriptor tells.
#include <miopen/miopen.h>

#include <cmath>

#include "../common.h"

int main() {
    miopenHandle_t handle;
    miopenTensorDescriptor_t tensor;
    int* data = upload(1);
    float factor = NAN;
    EXPECT(!miopenCreate(&handle) && !miopenCreateTensorDescriptor(&tensor));
    EXPECT(!miopenSet4dTensorDescriptor(tensor, miopenFloat, 1, 1, 8, 8));
    EXPECT(!miopenScaleTensor(handle, tensor, data, &factor));
    CHECK(hipDeviceSynchronize());
}
