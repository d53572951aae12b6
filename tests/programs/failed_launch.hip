// The program gives up at an error.
// exit: 1
// verdict: reproduced
// report: hipLaunchKernel
#include "common.h"

int main() {
    mix<<<1, 5000>>>(nullptr, nullptr, 1);
    return hipGetLastError() != hipSuccess;
}
