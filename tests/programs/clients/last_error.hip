// Before ROCm 7, a call that succeeds clears the last error.
#include "../common.h"

int main() {
    EXPECT(hipSetDevice(99) != hipSuccess);
    show("data", upload(1));
    puts(hipGetErrorName(hipGetLastError()));
}
