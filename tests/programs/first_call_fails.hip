// The recorder asks HIP about the devices. That must not hide the error of a process's first call.
// dump: hipSetDevice(deviceId=99) = hipErrorInvalidDevice
#include "common.h"

int main() {
    GIVES(hipSetDevice(99), hipErrorInvalidDevice);
    GIVES(hipPeekAtLastError(), hipErrorInvalidDevice);
    int* data = upload(1);
    puts(hipGetErrorName(hipGetLastError()));
    show("data", data);
}
