// Makes the same calls twice over, and then as many launches with varying arguments as it is told to.
#include "../common.h"

__global__ void padded(char first, double second, short third, int* out) { *out = first + second + third; }

int main(int, char** argv) {
    int device, *out = nullptr;
    char first = 1;
    double second = 2;
    short third = 3;
    void* args[] = {&first, &second, &third, &out};
    for (int i = 0; i < 2; i++) CHECK(hipGetDevice(&device));
    out = device_ints();
    hipStream_t stream = new_stream();
    for (int i = 0; i < 2; i++) CHECK(hipLaunchKernel((void*)padded, dim3(2, 3), 1, args, 16, stream));
    for (int i = atoi(argv[1]); i--;) padded<<<1, 1, 0, stream>>>(i, 0.5, rand() % 64, out + rand() % N);
    CHECK(hipStreamSynchronize(stream));
}
