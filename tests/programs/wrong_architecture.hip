// Code for other GPUs only is recorded all the same, with its kernels' arguments.
// arch: gfx90a gfx942
// flags: --offload-compress
// exit: any
// verdict: reproduced
// dump: hipLaunchKernel(function_address=mix, numBlocks={1,1,1}, dimBlocks={64,1,1}, args=(dev1, dev1, 7)
// info: gfx942
// doctor: wrong-architecture
// not on the cpu: its code has no machine code for
// not on: gfx90a gfx942
#include "common.h"

int main() {
    int* data = device_ints();
    mix<<<1, N>>>(data, data, 7);
    return hipGetLastError() != hipSuccess;
}
