// Correct programs whose kernels can reach too much host memory to compare at each launch. The argument names one.
#include <functional>
#include <map>
#include <string>

#include "../common.h"

// In ints: more than is compared from a pointer, and more than is compared when a wait begins.
constexpr int SLOT = 80 << 10, LARGE = 16 * SLOT, DEEP = LARGE - SLOT;

__global__ void add_samples(int* sums, const int* in, int first, int step) {
    sums[threadIdx.x] = sums[threadIdx.x] * 3 + in[first + threadIdx.x * step];
}

__global__ void add_to(int* out, int first, const int* in) { out[first + threadIdx.x] += in[threadIdx.x]; }

// Reads from all over a slot.
void consume(int* sums, const int* slot, int first = 0) { add_samples<<<1, N>>>(sums, slot, first, SLOT / N); }

// After so many looks, memory is compared only for the work that can reach it.
void use_up_credit() {
    consume(upload(0), pinned_ints(SLOT));
    for (int look = 0; look < 200; look++) CHECK(hipDeviceSynchronize());
}

int* large(int count = LARGE) {
    use_up_credit();
    return (int*)memset(pinned_ints(count), 0, count * sizeof(int));
}

void halves() {
    int *memory = large(), *sums = upload(1), *halves[] = {memory, memory + LARGE / 2};
    fill(halves[0], 0, SLOT);
    for (int step = 0; step < 4; step++) {
        consume(sums, halves[step % 2]);
        if (step < 3) fill(halves[(step + 1) % 2], step + 1, SLOT);
        CHECK(hipDeviceSynchronize());
    }
    show("sums", sums);
}

void two_buffers() {
    use_up_credit();
    int *buffers[] = {pinned_ints(SLOT), pinned_ints(SLOT)}, *sums = upload(1);
    hipEvent_t consumed[] = {new_event(), new_event()};
    for (int step = 0; step < 6; step++) {
        CHECK(hipEventSynchronize(consumed[step % 2]));
        fill(buffers[step % 2], step, SLOT);
        consume(sums, buffers[step % 2]);
        CHECK(hipEventRecord(consumed[step % 2]));
    }
    show("sums", sums);
}

// Kernels are handed their slots, or the ring and an index.
void ring(bool hands_slots) {
    int *memory = large(), *sums = upload(1);
    for (int step = 0; step < 8; step++) {
        int first = step % 4 * SLOT;
        fill(memory + first, step, SLOT);
        hands_slots ? consume(sums, memory + first) : consume(sums, memory, first);
        if (step % 4 == 3) CHECK(hipDeviceSynchronize());
    }
    show("sums", sums);
}

// Kernels write this far into the memory that they are handed.
void results(int first) {
    int *in = upload(1), *memory = large(), *sums = upload(2);
    for (int step = 0; step < 3; step++) consume(sums, memory);
    add_to<<<1, N>>>(memory, first, in);
    CHECK(hipDeviceSynchronize());
    print("results", memory + first);
}

// No comparison at a launch comes near the CPU's change.
void late(bool is_in_place) {
    int *memory = large(), *sums = upload(1);
    for (int step = 0; step < 3; step++) consume(sums, memory);
    fill(memory + DEEP, 7);
    is_in_place ? add_to<<<1, N>>>(memory, DEEP, sums) : add_samples<<<1, N>>>(sums, memory, DEEP, 1);
    show("sums", sums);
}

void copies() {
    int *memory = large(), *sums = upload(1), *staged = device_ints();
    consume(sums, memory);
    for (int step = 0; step < 3; step++) {
        fill(memory + DEEP + step * N, step);
        CHECK(hipMemcpyAsync(staged, memory + DEEP + step * N, BYTES, hipMemcpyHostToDevice));
        add_to<<<1, N>>>(sums, 0, staged);
        CHECK(hipMemcpyAsync(memory + LARGE / 2, sums, BYTES, hipMemcpyDeviceToHost));
        CHECK(hipDeviceSynchronize());
        print("sums", memory + LARGE / 2);
    }
}

void filled_by_host_function() {
    int *memory = large(), *sums = upload(1);
    hipStream_t stream = new_stream();
    for (int step = 0; step < 2; step++) {
        CHECK(hipLaunchHostFunc(stream, [](void* deep) { usleep(20'000), fill((int*)deep, *(int*)deep + 1); }, memory + DEEP));
        add_samples<<<1, N, 0, stream>>>(sums, memory, DEEP, 1);
    }
    CHECK(hipStreamSynchronize(stream));
    show("sums", sums);
}

__global__ void add_from_table(int* sums, int* const* table, int index) { sums[threadIdx.x] += table[index][threadIdx.x]; }

// Kernels are handed the buffers, or find them in a table. The CPU fills them before any launch, or between launches.
void many(bool is_in_table, bool fills_between) {
    constexpr int COUNT = 40;
    use_up_credit();
    int *buffers[COUNT], **table, *sums = upload(1);
    for (int*& buffer : buffers) fill(buffer = pinned_ints(), 0);
    CHECK(hipMalloc(&table, sizeof buffers));
    if (is_in_table) CHECK(hipMemcpy(table, buffers, sizeof buffers, hipMemcpyHostToDevice));
    for (int round = 1; round <= 2; round++) {
        for (int index = 0; index < COUNT && !fills_between; index++) fill(buffers[index], round + index);
        for (int index = 0; index < COUNT; index++) {
            if (fills_between) fill(buffers[index], round + index);
            is_in_table ? add_from_table<<<1, N>>>(sums, table, index) : add_to<<<1, N>>>(sums, 0, buffers[index]);
        }
        show("sums", sums);
    }
}

__global__ void keep(int** place, int* pointer) { *place = pointer; }

// The kernels that read the buffer are not handed it.
void kept_address(int steps, bool is_kept_anew = false) {
    int *buffer = pinned_ints(), **table, *sums = upload(1);
    CHECK(hipMalloc(&table, sizeof buffer));
    keep<<<1, 1>>>(table, buffer);
    for (int step = 0; step < steps; step++) {
        CHECK(hipDeviceSynchronize());
        fill(buffer, step);
        add_from_table<<<1, N>>>(sums, table, 0);
        if (is_kept_anew) keep<<<1, 1>>>(table, buffer);
    }
    show("sums", sums);
}

// Only a launch on the null stream, which reaches no host memory, puts the result before the wait.
void ordered_by_the_null_stream() {
    use_up_credit();
    int *result = pinned_ints(), *in = upload(1), *other = device_ints();
    hipStream_t first = new_stream(0), second = new_stream(0);
    for (int step = 0; step < 3; step++) {
        mix<<<1, N, 0, second>>>(other, in, 1);
        mix<<<1, N, 0, first>>>(result, in, step);
        mix<<<1, N, 0, second>>>(other, in, 2);
        mix<<<1, N>>>(other, in, 3);
        mix<<<1, N, 0, second>>>(other, in, 4);
        CHECK(hipStreamSynchronize(second));
        print("result", result);
        fill(result, 9);
    }
}

void waits_often() {
    int *memory = large(32 << 20), *sums = upload(1);
    for (int step = 0; step < 100; step++) {
        consume(sums, memory);
        CHECK(hipDeviceSynchronize());
    }
}

int main(int, char** argv) {
    std::map<std::string, std::function<void()>>{
        {"halves", halves},
        {"two buffers", two_buffers},
        {"ring by slot", [] { ring(true); }},
        {"ring by index", [] { ring(false); }},
        {"near results", [] { results(0); }},
        {"deep results", [] { results(DEEP); }},
        {"late input", [] { late(false); }},
        {"late in place", [] { late(true); }},
        {"copies", copies},
        {"host function", filled_by_host_function},
        {"many", [] { many(false, true); }},
        {"many in a table", [] { many(true, false); }},
        {"many in a table, late", [] { many(true, true); }},
        {"kept address", [] { kept_address(120); }},
        {"kept address, late", [] { use_up_credit(), kept_address(3); }},
        {"kept address, no exit", [] { use_up_credit(), kept_address(3), _exit(0); }},
        {"kept address, handed again", [] { use_up_credit(), kept_address(3, true); }},
        {"null stream", ordered_by_the_null_stream},
        {"waits often", waits_often},
    }.at(argv[1])();
}
