// The program gives up at an error.
// exit: 1
// doctor: bad-launch
// verdict: reproduced
// report: hipLaunchKernel
// not on the cpu: only HIP can repeat that
#include "common.h"

int main() {
    mix<<<1, 5000>>>(nullptr, nullptr, 1);
    return hipGetLastError() != hipSuccess;
}
