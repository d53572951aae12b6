// probes FIRST END
// Each seed fills a buffer in one stream and copies it in another, with random calls between that may order the two.
// It prints those calls, and whether the copy got the fill's bytes.
#include <hip/hip_ext.h>

#include <atomic>
#include <vector>

#include "seeded.h"

constexpr int STREAMS = 6, MAX_CALLS = 4;

__global__ void nothing() {}

// The null stream, the thread's own, two that block with the null stream and two that do not.
hipStream_t streams[STREAMS] = {nullptr, hipStreamPerThread};
unsigned *filled, *copied, *flags, *pinned;
char* scratch;

struct Probe {
    Dice dice;
    std::string log;
    int from = dice.below(STREAMS), to = (from + 1 + dice.below(STREAMS - 1)) % STREAMS;
    // The stream of the last call, and what the last call that signals has left to wait for.
    int last = from;
    hipEvent_t event = nullptr;
    unsigned* flag = nullptr;
    std::vector<hipEvent_t> events;
    std::vector<hipGraphExec_t> execs;

    hipEvent_t new_event() {
        CHECK(hipEventCreate(&event));
        return events.emplace_back(event);
    }

    // Launches a chain of a fill and a node for the event, in either order.
    void launch(decltype(hipGraphAddEventWaitNode) add, hipEvent_t event, unsigned* target, int value, hipStream_t stream) {
        hipGraph_t graph;
        hipGraphNode_t first, second;
        hipMemsetParams fill = {target, 1, 1, BYTES, unsigned(value), BYTES};
        CHECK(hipGraphCreate(&graph, 0));
        if (dice.one_in(2)) {
            log += "(fill first)";
            CHECK(hipGraphAddMemsetNode(&first, graph, nullptr, 0, &fill));
            CHECK(add(&second, graph, &first, 1, event));
        } else {
            CHECK(add(&first, graph, nullptr, 0, event));
            CHECK(hipGraphAddMemsetNode(&second, graph, &first, 1, &fill));
        }
        CHECK(hipGraphInstantiateWithFlags(&execs.emplace_back(), graph, 0));
        CHECK(hipGraphDestroy(graph));
        CHECK(hipGraphLaunch(execs.back(), stream));
    }

    void call(int index) {
        int slots[] = {from, to, last, 0, dice.below(STREAMS)};
        hipStream_t stream = streams[last = slots[dice.below(5)]];
        // Each call has bytes of its own, and races with no other.
        char *own = scratch + 2 * BYTES * (1 + index), pageable[8] = {};
        int which = dice.below(event ? 26 : 20);
        if (flag && dice.one_in(2)) which = 26;
        log += " " + std::to_string(which) + "@" + std::to_string(last);
        switch (which) {
            case 0: case 1: case 2: CHECK(hipEventRecord(new_event(), stream)); break;
            case 3: CHECK(hipExtLaunchKernel((void*)nothing, 1, 1, nullptr, 0, stream, nullptr, new_event(), 0)); break;
            case 4: launch(hipGraphAddEventRecordNode, new_event(), (unsigned*)own, 0, stream); break;
            case 5: case 6: CHECK(hipStreamWriteValue32(stream, flag = flags + index, current_seed + 1, 0)); break;
            case 7: CHECK(hipStreamSynchronize(stream)); break;
            case 8: POLL(hipStreamQuery(stream)); break;
            case 9: CHECK(hipStreamSynchronize(hipStreamLegacy)); break;
            case 10: nothing<<<1, 1, 0, stream>>>(); break;
            case 11: CHECK(hipMemset(dice.one_in(2) ? own : index ? own + 8 : scratch, 0, 8)); break;
            case 12: CHECK(hipMemcpy(own, own + BYTES, 8, hipMemcpyDeviceToDevice)); break;
            case 13: CHECK(hipMemcpyAsync(pageable, own, 8, hipMemcpyDeviceToHost, stream)); break;
            case 14: CHECK(hipMemcpyAsync(own, pageable, 8, hipMemcpyHostToDevice, stream)); break;
            case 15: CHECK(hipMemcpyAsync(pinned + 8 * index, pinned + 8 * index + 4, 16, hipMemcpyHostToHost, stream)); break;
            case 16: CHECK(hipMemcpyWithStream(own, pinned + 8 * index, 16, hipMemcpyHostToDevice, stream)); break;
            case 17: {
                void* memory;
                bool is_pooled = !dice.one_in(3);
                CHECK(is_pooled ? hipMallocAsync(&memory, 64, stream) : hipMalloc(&memory, 64));
                CHECK(dice.one_in(2) ? hipFreeAsync(memory, stream) : hipFree(memory));
                break;
            }
            case 18: {
                hipArray_t array;
                hipChannelFormatDesc format = hipCreateChannelDesc<unsigned>();
                CHECK(hipMallocArray(&array, &format, 8, 4));
                CHECK(hipFreeArray(array));
                break;
            }
            case 19: {
                std::atomic<bool> has_run{false};
                CHECK(hipLaunchHostFunc(stream, [](void* flag) { *(std::atomic<bool>*)flag = true; }, &has_run));
                while (!has_run) usleep(50);
                break;
            }
            case 20: case 21: case 22: CHECK(hipStreamWaitEvent(stream, event, 0)); break;
            case 23: launch(hipGraphAddEventWaitNode, event, (unsigned*)own, 0, stream); break;
            case 24: CHECK(hipEventSynchronize(event)); break;
            case 25: POLL(hipEventQuery(event)); break;
            default: CHECK(hipStreamWaitValue32(stream, flag, current_seed + 1, hipStreamWaitValueGte));
        }
    }

    std::string run() {
        int value = 1 + current_seed % 255;
        log = "fill@" + std::to_string(from);
        if (dice.one_in(5)) launch(hipGraphAddEventRecordNode, new_event(), filled, value, streams[from]);
        else CHECK(hipMemsetAsync(filled, value, BYTES, streams[from]));
        for (int index = 0, count = 1 + dice.below(MAX_CALLS); index < count; index++) call(index);
        CHECK(hipMemcpyAsync(copied, filled, BYTES, hipMemcpyDeviceToDevice, streams[to]));
        CHECK(hipDeviceSynchronize());
        unsigned char result;
        CHECK(hipMemcpy(&result, copied, 1, hipMemcpyDeviceToHost));
        for (hipGraphExec_t exec : execs) CHECK(hipGraphExecDestroy(exec));
        for (hipEvent_t event : events) CHECK(hipEventDestroy(event));
        return log + " copy@" + std::to_string(to) + (result == value ? " fresh" : " stale");
    }
};

int main(int, char** argv) {
    for (int slot = 2; slot < STREAMS; slot++)
        CHECK(hipStreamCreateWithFlags(&streams[slot], slot < 4 ? hipStreamDefault : hipStreamNonBlocking));
    for (unsigned** buffer : {&filled, &copied, &flags}) {
        CHECK(hipMalloc(buffer, BYTES));
        CHECK(hipMemset(*buffer, 0, BYTES));
    }
    CHECK(hipMalloc(&scratch, 2 * BYTES * (1 + MAX_CALLS)));
    CHECK(hipHostMalloc(&pinned, BYTES));
    CHECK(hipDeviceSynchronize());
    for_each_seed(argv, [](Dice dice) { return Probe{dice}.run(); });
}
