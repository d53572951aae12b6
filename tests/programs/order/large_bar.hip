// large_bar WAY [clock]
// After a wait the CPU reads a loss straight from device memory, as PyTorch does with a large BAR.
// With `clock`, the loss differs in every run. WAY is how the kernel gets its pointer, or what else goes on.
#include <string>

#include "../common.h"

struct __attribute__((packed)) Job {
    char step;
    long long* loss;
    bool is_clock;
};

__global__ void train(long long* loss, int step, bool is_clock) { *loss = is_clock ? wall_clock64() : 100 - step; }
__global__ void train_job(Job job) { *job.loss = job.is_clock ? wall_clock64() : 100 - job.step; }
__global__ void count(volatile long long* counter, volatile int* stop) { while (!*stop) *counter = *counter + 1; }

int main(int argc, char** argv) {
    std::string way = argv[1];
    bool is_clock = argc > 2;
    long long* loss = (long long*)device_ints();
    int* data = upload(1);
    hipStream_t stream = new_stream(), other = new_stream();
    hipEvent_t event;
    CHECK(hipEventCreateWithFlags(&event, way == "unfenced" ? hipEventDisableSystemFence : hipEventDefault));
    hipGraphExec_t exec = instantiate(capture(stream, [&] { train<<<1, 1, 0, stream>>>(loss, 0, is_clock); }));
    show("data", data);
    if (way == "beside") {
        // A kernel that may write anywhere is running for as long as the others are.
        int* stop = pinned_ints(1);
        *stop = 0;
        count<<<1, 1, 0, other>>>(loss + 1, stop);
        train<<<1, 1, 0, stream>>>(loss, 0, false);
        CHECK(hipStreamSynchronize(stream));
        *stop = 1;
        return 0;
    }
    if (way == "fills" || way == "fills-large") {
        int count = way == "fills" ? N : 2 << 20, *input = device_ints(count), *output = device_ints();
        fill(input, 2, count);
        mix<<<1, N, 0, stream>>>(output, input + count - N, 1);
        CHECK(hipStreamSynchronize(stream));
        show("output", output);
        return 0;
    }
    for (int step = 0; step < 3; step++) {
        if (way == "graph") CHECK(hipGraphLaunch(exec, stream));
        else if (way == "struct") train_job<<<1, 1, 0, stream>>>({char(step), loss, is_clock});
        else train<<<1, 1, 0, stream>>>(loss, step, is_clock);
        mix<<<1, N, 0, stream>>>(data, data, step);
        if (way == "freed") {
            int* gone = device_ints();
            mix<<<1, N, 0, stream>>>(gone, data, step);
            CHECK(hipFree(gone));
        }
        CHECK(hipEventRecord(event, stream));
        CHECK(way == "event" || way == "unfenced" ? hipEventSynchronize(event) : hipStreamSynchronize(stream));
        hipDeviceProp_t device;
        CHECK(hipGetDeviceProperties(&device, 0));
        if (!device.isLargeBar) continue;
        printf("loss %lld\n", *loss);
        if (way == "writes") data[1] = 1000 + step;
        if (way == "refills") fill(data, step);
    }
    if (way == "writes" || way == "refills") show("data", data);
}
