// reuses FLAG USE
// A kernel writes pinned memory, and the CPU waits for that by polling a flag.
// FLAG is set by the `next` kernel, by the `same` one, by that one `inside` its output, by a `fill`, by a `copy`, or by a
// `graph`'s fill. With `reset`, the CPU lowers the next kernel's flag again.
// USE: the CPU `reads` the output, `refills` it, `clears` it, or `feeds` a kernel through it before another overwrites it.
// With `clock`, it only reads, and the output is the clock.
#include <string>

#include "../common.h"

__global__ void set(int* flag) { *flag = 1; }

__global__ void produce(int* out, const int* in, int* flag, bool is_clock) {
    out[threadIdx.x] = is_clock ? wall_clock64() : in[threadIdx.x] + 1;
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) *flag = 1;
}

int main(int, char** argv) {
    std::string by = argv[1], use = argv[2];
    int *other = upload(2), *data = upload(1), *device_flag = device_ints(), *output = pinned_ints(N + 1);
    int* flag = by == "inside" ? output + N : pinned_ints(1);
    hipStream_t stream = new_stream();
    memset(output, 0, BYTES + sizeof(int));
    *flag = 0;
    auto fill_flag = [&] { CHECK(hipMemsetAsync(flag, 1, sizeof(int), stream)); };
    hipGraphExec_t graph = instantiate(capture(stream, fill_flag));

    produce<<<1, N, 0, stream>>>(output, data, by == "same" || by == "inside" ? flag : device_flag, use == "clock");
    if (by == "next" || by == "reset") set<<<1, 1, 0, stream>>>(flag);
    if (by == "fill") fill_flag();
    if (by == "copy") CHECK(hipMemcpyAsync(flag, device_flag, sizeof(int), hipMemcpyDeviceToHost, stream));
    if (by == "graph") CHECK(hipGraphLaunch(graph, stream));
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE)) usleep(100);
    print("output", output);

    if (by == "reset") *flag = 0;
    if (use == "refills" || use == "feeds") fill(output, 9);
    if (use == "clears") memset(output, 0, BYTES);
    if (use == "feeds") {
        mix<<<1, N, 0, stream>>>(other, output, 2);
        mix<<<1, N, 0, stream>>>(output, data, 3);
    }
    int* result = pinned_ints();
    CHECK(hipMemcpyAsync(result, other, BYTES, hipMemcpyDeviceToHost, stream));
    CHECK(hipStreamSynchronize(stream));
    print("other", result);
}
