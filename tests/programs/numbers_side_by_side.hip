// Two arguments that happen to spell an address in pinned memory must not bring that memory into the trace.
// absent: NOT FOR THE GPU
#include <cctype>

#include "common.h"

__global__ void add_unless_zero(int* data, unsigned low, unsigned high) { data[threadIdx.x] += (low | high) != 0; }

int main() {
    int* data = upload(1);
    char* unrelated = (char*)pinned_ints();
    for (int i = 0; i < 15; i++) unrelated[i] = toupper("not for the gpu"[i]);
    size_t inside = size_t(unrelated + 64);
    for (int i = 0; i < 2; i++) add_unless_zero<<<1, N>>>(data, inside, inside >> 32);
    show("data", data);
}
