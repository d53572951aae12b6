// MIOpen's calls are recorded, with the HIP calls that they make nested in them.
// flags: -lMIOpen
// dump: miopenSet4dTensorDescriptor(
// dump: dataType=miopenFloat
// dump: activAlpha=0.5, activBeta=-2
// info: MIOpen
// mutate: upload
#include <miopen/miopen.h>

#include "common.h"

int main() {
    miopenHandle_t handle;
    miopenTensorDescriptor_t tensor;
    int* data = upload(1 << 20);
    float factor = 0.5;
    EXPECT(!miopenCreate(&handle) && !miopenCreateTensorDescriptor(&tensor));
    EXPECT(!miopenSet4dTensorDescriptor(tensor, miopenFloat, 1, 1, 8, 8));
    EXPECT(!miopenScaleTensor(handle, tensor, data, &factor));
    miopenActivationDescriptor_t activation;
    double alpha, beta, gamma;
    miopenActivationMode_t mode;
    EXPECT(!miopenCreateActivationDescriptor(&activation) && !miopenSetActivationDescriptor(activation, miopenActivationPOWER, 0.5, -2, 3));
    EXPECT(!miopenGetActivationDescriptor(activation, &mode, &alpha, &beta, &gamma) && alpha == 0.5 && beta == -2 && gamma == 3);
    CHECK(hipDeviceSynchronize());
    show("data", data);
    EXPECT(!miopenDestroyTensorDescriptor(tensor) && !miopenDestroy(handle));
}
