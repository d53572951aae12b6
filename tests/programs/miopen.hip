// MIOpen's calls are recorded, with the HIP calls that they make nested in them.
// flags: -lMIOpen
// dump: miopenSet4dTensorDescriptor(
// dump: dataType=miopenFloat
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
    CHECK(hipDeviceSynchronize());
    show("data", data);
    EXPECT(!miopenDestroyTensorDescriptor(tensor) && !miopenDestroy(handle));
}
