// One thread's streams and buffers, and all the ways in which it puts one use of a buffer after another.
#pragma once
#include <atomic>
#include <list>
#include <thread>

#include "work.h"

// The null stream, the thread's own, and those that come and go.
constexpr int NULL_SLOT = 0, FIRST_CREATED = 2, SLOTS = 6;
// The one created stream that lives as long as the program.
constexpr int LASTING_SLOT = FIRST_CREATED;
constexpr int FLAGS = 256;

__global__ void nothing() {}

struct World {
    Dice dice;
    // Other threads use the null stream too.
    bool has_company;
    hipStream_t streams[SLOTS] = {nullptr, hipStreamPerThread};
    bool is_blocking[SLOTS] = {true, true};
    std::list<Buffer> buffers;
    // Of every result that the CPU has checked.
    unsigned digest = 0;
    // What must outlive queued work.
    std::vector<hipEvent_t> events;
    std::vector<hipGraphExec_t> execs;
    std::vector<void*> signals;
    // Each word is used once: in pinned memory, and in device memory.
    unsigned* flags[2] = {};
    int flags_used = 0;

    World(Dice dice, bool has_company) : dice(dice), has_company(has_company) {
        for (int slot = FIRST_CREATED; slot < SLOTS; slot++) create_stream(slot);
    }

    void create_stream(int slot) {
        is_blocking[slot] = dice.one_in(2);
        unsigned flags = is_blocking[slot] ? hipStreamDefault : hipStreamNonBlocking;
        if (dice.one_in(8)) CHECK(hipStreamCreateWithPriority(&streams[slot], flags, -1));
        else CHECK(hipStreamCreateWithFlags(&streams[slot], flags));
    }

    void replace_stream(int slot) {
        CHECK(hipStreamDestroy(streams[slot]));
        create_stream(slot);
        pass_on(slot, HOST);
    }

    int any_slot() { return dice.below(SLOTS); }
    int created_slot() { return FIRST_CREATED + dice.below(SLOTS - FIRST_CREATED); }
    bool are_linked(int a, int b) { return (a == NULL_SLOT || b == NULL_SLOT) && is_blocking[a] && is_blocking[b]; }

    hipEvent_t new_event() {
        unsigned flags[] = {hipEventDefault, hipEventDisableTiming, hipEventBlockingSync};
        CHECK(hipEventCreateWithFlags(&events.emplace_back(), flags[dice.below(3)]));
        return events.back();
    }

    void destroy_last_event() {
        CHECK(hipEventDestroy(events.back()));
        events.pop_back();
    }

    // Launches a graph of one node, which records the event or waits for it.
    void launch_event_node(decltype(hipGraphAddEventWaitNode) add, hipEvent_t event, int slot) {
        hipGraph_t graph;
        hipGraphNode_t node;
        CHECK(hipGraphCreate(&graph, 0));
        CHECK(add(&node, graph, nullptr, 0, event));
        CHECK(hipGraphInstantiateWithFlags(&execs.emplace_back(), graph, 0));
        CHECK(hipGraphDestroy(graph));
        CHECK(hipGraphLaunch(execs.back(), streams[slot]));
    }

    // An event that stands for the slot's work so far.
    hipEvent_t mark(int slot) {
        int way = dice.below(8);
        // HIP skips a wait for an event if the stream of its last hipEventRecord is gone, whatever recorded it since.
        hipEvent_t event = way > 4 && !events.empty() ? events[dice.below(events.size())] : new_event();
        switch (way) {
            case 0: launch_event_node(hipGraphAddEventRecordNode, event, slot); break;
            case 1: CHECK(hipExtLaunchKernel((void*)nothing, 1, 1, nullptr, 0, streams[slot], nullptr, event, 0)); break;
            default: CHECK(hipEventRecord(event, streams[slot]));
        }
        return event;
    }

    // A word that holds 0.
    unsigned* new_flag(bool is_on_host) {
        if (is_on_host && dice.one_in(2)) {
            CHECK(hipExtMallocWithFlags(&signals.emplace_back(), 8, hipMallocSignalMemory));
            *(uint64_t*)signals.back() = 0;
            return (unsigned*)signals.back();
        }
        unsigned*& words = flags[!is_on_host];
        if (!words) {
            static const unsigned zeros[FLAGS] = {};
            CHECK(is_on_host ? hipHostMalloc(&words, sizeof zeros) : hipMalloc(&words, sizeof zeros));
            CHECK(hipMemcpy(words, zeros, sizeof zeros, hipMemcpyDefault));
            CHECK(hipStreamSynchronize(nullptr));
        }
        EXPECT(flags_used < FLAGS);
        return words + flags_used++;
    }

    void pass_on(int from, int to) {
        for (Buffer& buffer : buffers) buffer.owner = buffer.owner == from ? to : buffer.owner;
    }

    void all_has_finished() {
        for (Buffer& buffer : buffers) buffer.owner = HOST;
    }

    void await_callback(int slot) {
        std::atomic<bool> is_done{false};
        auto set = [](hipStream_t, hipError_t, void* flag) { *(std::atomic<bool>*)flag = true; };
        CHECK(hipStreamAddCallback(streams[slot], set, &is_done, 0));
        while (!is_done) usleep(50);
    }

    // Makes the CPU wait for the slot's work so far.
    void await(int slot) {
        hipStream_t stream = streams[slot];
        switch (dice.below(14)) {
            case 0: POLL(hipStreamQuery(stream)); break;
            case 1: case 2: {
                hipEvent_t event = mark(slot);
                CHECK(hipEventSynchronize(event));
                CHECK(hipEventQuery(event));
                break;
            }
            case 3: {
                hipEvent_t event = mark(slot);
                POLL(hipEventQuery(event));
                break;
            }
            case 4: CHECK(hipDeviceSynchronize()); return all_has_finished();
            case 5: {
                void* scratch;
                CHECK(hipMalloc(&scratch, 64));
                CHECK(hipFree(scratch));
                return all_has_finished();
            }
            case 6: await_callback(slot); break;
            case 7: CHECK(hipStreamSynchronize(is_blocking[slot] ? nullptr : stream)); break;
            case 8:
                // Another thread's call can hold on to the stream, and HIP then does not wait.
                if (slot > LASTING_SLOT && !has_company) return replace_stream(slot);
                [[fallthrough]];
            default:
                CHECK(hipStreamSynchronize(stream));
                if (slot != NULL_SLOT || !has_company) CHECK(hipStreamQuery(stream));
        }
        pass_on(slot, HOST);
    }

    // Puts the next work of `to` after all work of `from` so far.
    void order(int from, int to) {
        switch (dice.below(10)) {
            case 0: case 1: return await(from);
            case 2: launch_event_node(hipGraphAddEventWaitNode, mark(from), to); break;
            case 3: {
                // Until a stream waits for a word of host memory, the CPU may be polling it. A result that another thread
                // overwrites in that moment may have been read, so its replay is `incomplete`.
                unsigned* flag = new_flag(dice.one_in(2) && !has_company);
                CHECK(hipStreamWriteValue32(streams[from], flag, 3, 0));
                unsigned tests[] = {hipStreamWaitValueGte, hipStreamWaitValueEq, hipStreamWaitValueAnd};
                CHECK(hipStreamWaitValue32(streams[to], flag, 3, tests[dice.below(3)]));
                break;
            }
            case 4: case 5:
                CHECK(hipEventRecord(new_event(), streams[from]));
                CHECK(hipStreamWaitEvent(streams[to], events.back(), 0));
                destroy_last_event();
                break;
            default: CHECK(hipStreamWaitEvent(streams[to], mark(from), 0));
        }
        pass_on(from, to);
    }

    // Call it for each buffer of the slot's next work, and then `claim`.
    void prepare(Buffer* buffer, int slot) {
        if (buffer->owner == HOST || buffer->owner == slot) return;
        if (slot == HOST) await(buffer->owner);
        else if (!are_linked(buffer->owner, slot)) order(buffer->owner, slot);
    }

    // Lets the slot's next call use these buffers. The slot may get another stream meanwhile.
    void claim(const std::vector<Buffer*>& used, int slot) {
        for (Buffer* buffer : used) prepare(buffer, slot);
        for (Buffer* buffer : used) buffer->owner = slot;
    }

    void check(const unsigned* result, const Words& expected) {
        EXPECT(memcmp(result, expected.data(), BYTES) == 0);
        for (int i = 0; i < WORDS; i++) digest = digest * 31 + result[i];
    }

    void verify(Buffer* buffer) {
        if (buffer->is_on_host()) {
            claim({buffer}, HOST);
            return check(buffer->at, buffer->model);
        }
        Words result;
        int slot = dice.one_in(2) ? NULL_SLOT : any_slot();
        claim({buffer}, slot);
        if (slot == NULL_SLOT) CHECK(hipMemcpy(result.data(), buffer->at, BYTES, hipMemcpyDeviceToHost));
        else CHECK(hipMemcpyWithStream(result.data(), buffer->at, BYTES, hipMemcpyDeviceToHost, streams[slot]));
        pass_on(slot, HOST);
        check(result.data(), buffer->model);
    }

    // Gives it new contents from the CPU.
    void overwrite(Buffer* buffer) {
        int slot = buffer->is_on_host() ? HOST : any_slot();
        claim({buffer}, slot);
        for (unsigned& word : buffer->model) word = dice.word();
        if (slot == HOST) memcpy(buffer->at, buffer->model.data(), BYTES);
        else CHECK(hipMemcpyAsync(buffer->at, buffer->model.data(), BYTES, hipMemcpyHostToDevice, streams[slot]));
    }

    Buffer* allocate(Kind kind) {
        Buffer* buffer = &buffers.emplace_back(Buffer{kind, nullptr, {}, HOST});
        void** place = (void**)&buffer->at;
        switch (kind) {
            case Kind::device: CHECK(hipMalloc(place, BYTES)); break;
            case Kind::pooled: CHECK(hipMallocAsync(place, BYTES, streams[buffer->owner = any_slot()])); break;
            case Kind::managed: CHECK(hipMallocManaged(place, BYTES)); break;
            case Kind::registered: CHECK(hipHostRegister(*place = aligned_alloc(4096, 4096), BYTES, 0)); break;
            default: CHECK(hipHostMalloc(place, BYTES));
        }
        overwrite(buffer);
        return buffer;
    }

    void release(Buffer* buffer) {
        verify(buffer);
        switch (buffer->kind) {
            case Kind::pooled: CHECK(hipFreeAsync(buffer->at, streams[any_slot()])); break;
            case Kind::registered: CHECK(hipHostUnregister(buffer->at)); free(buffer->at); break;
            case Kind::mapped: case Kind::staging: CHECK(hipHostFree(buffer->at)); break;
            default: CHECK(hipFree(buffer->at));
        }
        buffers.remove_if([&](const Buffer& other) { return &other == buffer; });
    }

    // Allocates one of `fallback` if none fits.
    template <typename Fits>
    Buffer* pick(Kind fallback, Fits fits) {
        std::vector<Buffer*> fitting;
        for (Buffer& buffer : buffers)
            if (fits(buffer)) fitting.push_back(&buffer);
        return fitting.empty() ? allocate(fallback) : fitting[dice.below(fitting.size())];
    }

    Buffer* any_buffer() { return pick(Kind::device, [](Buffer&) { return true; }); }
    Buffer* device_buffer() { return pick(Kind::device, [](Buffer& buffer) { return !buffer.is_on_host(); }); }
    Buffer* kernel_buffer() { return pick(Kind::device, [](Buffer& buffer) { return buffer.is_for_kernels(); }); }
    Buffer* staging_buffer() { return pick(Kind::staging, [](Buffer& buffer) { return !buffer.is_for_kernels(); }); }

    Work any_work() {
        unsigned salt = dice.word();
        switch (dice.below(10)) {
            case 0: {
                Buffer* buffer = kernel_buffer();
                return {Work::fill, buffer, buffer, salt};
            }
            case 1: {
                Buffer* buffer = staging_buffer();
                return {Work::host_function, buffer, buffer, salt};
            }
            case 2: case 3: case 4: case 5: {
                Buffer* one = device_buffer();
                Buffer* other = dice.one_in(2) ? staging_buffer() : pick(Kind::device, [&](Buffer& b) { return &b != one; });
                return dice.one_in(3) ? Work{Work::copy, one, other, salt} : Work{Work::copy, other, one, salt};
            }
            default: return {Work::kernel, kernel_buffer(), kernel_buffer(), salt};
        }
    }

    void finish() {
        while (!buffers.empty()) release(&buffers.front());
        // A stream of this thread's ends with it.
        CHECK(hipDeviceSynchronize());
        for (hipGraphExec_t exec : execs) CHECK(hipGraphExecDestroy(exec));
        while (!events.empty()) destroy_last_event();
        for (int slot = FIRST_CREATED; slot < SLOTS; slot++) CHECK(hipStreamDestroy(streams[slot]));
        for (void* signal : signals) CHECK(hipFree(signal));
        if (flags[0]) CHECK(hipHostFree(flags[0]));
        CHECK(hipFree(flags[1]));
    }
};
