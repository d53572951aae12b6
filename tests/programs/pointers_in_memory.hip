// vLLM's block table travels inside an upload. This one points into device, pooled, pinned and managed memory.
// mutate: launch
#include "common.h"

__global__ void sum(int* out, int** table) {
    out[threadIdx.x] = 0;
    for (int i = 0; i < 4; i++) out[threadIdx.x] += table[i][threadIdx.x];
}

int main() {
    int *table[4] = {upload(1), pinned_ints()}, *out = device_ints(), **device_table;
    CHECK(hipMallocManaged(&table[2], BYTES));
    CHECK(hipMallocAsync(&table[3], BYTES, nullptr));
    upload(4, table[3]);
    CHECK(hipMalloc(&device_table, sizeof table));
    CHECK(hipMemcpy(device_table, table, sizeof table, hipMemcpyHostToDevice));
    fill(table[1], 2);
    fill(table[2], 3);
    sum<<<1, N>>>(out, device_table);
    show("out", out);
    int* echoed[4];
    CHECK(hipMemcpy(echoed, device_table, sizeof table, hipMemcpyDeviceToHost));
    EXPECT(memcmp(echoed, table, sizeof table) == 0);
}
