// Loads HIP and MIOpen, and starts HIP.
#include <hip/hip_runtime.h>
#include <miopen/miopen.h>

int main() {
    size_t major, minor, patch;
    return miopenGetVersion(&major, &minor, &patch) != miopenStatusSuccess || hipFree(nullptr) != hipSuccess;
}
