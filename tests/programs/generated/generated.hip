// generated FIRST END MODULE [race [read]]
// Each seed from FIRST up to END is a correct program, which checks its results against the CPU.
// With `race`, each has one thread and one race, whose result it does not use. With `read`, it reads that back.
#include <mutex>
#include <shared_mutex>

#include "graphs.h"

constexpr int MAX_THREADS = 3;

const char* module_path;
bool reads_race;
__device__ unsigned variable[MAX_THREADS * WORDS];
// HIP refuses other threads' calls during a capture, and can crash them when a stream goes. A held stream blocks them.
std::shared_mutex turn;

__global__ void sample(unsigned* dst, hipTextureObject_t texture) {
    dst[threadIdx.x] = dst[threadIdx.x] * 3 + tex2D<unsigned>(texture, threadIdx.x % 8, threadIdx.x / 8);
}

struct Program : World {
    int thread;
    std::list<Recipe> recipes;

    Program(Dice dice, int thread, bool has_company) : World(dice, has_company), thread(thread) {}

    void queue_work() {
        Work work = any_work();
        int slot = any_slot();
        claim({work.dst, work.src}, slot);
        work.queue(streams[slot], dice.below(3));
        work.model();
    }

    void replace_buffer() {
        if (buffers.size() < 4 || (buffers.size() < 8 && dice.one_in(2))) {
            allocate(dice.one_in(3) ? Kind::device : Kind(dice.below(6)));
            return;
        }
        Buffer* buffer = any_buffer();
        recipes.remove_if([&](Recipe& recipe) { return recipe.uses(buffer) && (recipe.destroy(), true); });
        release(buffer);
    }

    void use_from_cpu() {
        Buffer* buffer = dice.one_in(2) ? staging_buffer() : any_buffer();
        verify(buffer);
        if (dice.one_in(2)) overwrite(buffer);
    }

    Recipe& any_recipe() {
        if (recipes.empty()) recipes.emplace_back(*this);
        return *std::next(recipes.begin(), dice.below(recipes.size()));
    }

    void new_graph() {
        if (recipes.size() == 2) recipes.front().destroy(), recipes.pop_front();
        recipes.emplace_back(*this).launch();
    }

    void go_through_array() {
        if (getenv("WITHOUT_ARRAYS")) return;
        Buffer *src = device_buffer(), *dst = device_buffer();
        int slot = any_slot();
        claim({src, dst}, slot);
        hipChannelFormatDesc format = hipCreateChannelDesc<unsigned>();
        hipResourceDesc resource = {hipResourceTypeArray};
        hipArray_t& array = resource.res.array.array;
        CHECK(hipMallocArray(&array, &format, 8, WORDS / 8));
        CHECK(hipMemcpy2DToArrayAsync(array, 0, 0, src->at, 32, 32, WORDS / 8, hipMemcpyDeviceToDevice, streams[slot]));
        if (dice.one_in(2)) {
            CHECK(hipMemcpy2DFromArrayAsync(dst->at, 32, array, 0, 0, 32, WORDS / 8, hipMemcpyDeviceToDevice, streams[slot]));
            Work{Work::copy, dst, src}.model();
        } else {
            hipTextureDesc sampling = {};
            hipTextureObject_t texture;
            CHECK(hipCreateTextureObject(&texture, &resource, &sampling, nullptr));
            sample<<<1, WORDS, 0, streams[slot]>>>(dst->at, texture);
            Work{Work::kernel, dst, src, 0}.model();
            await(slot);
            CHECK(hipDestroyTextureObject(texture));
        }
        CHECK(hipFreeArray(array));
        all_has_finished();
    }

    void go_through_variable() {
        Buffer *src = device_buffer(), *dst = dice.one_in(2) ? staging_buffer() : device_buffer();
        int slot = any_slot();
        claim({src, dst}, slot);
        CHECK(hipMemcpyToSymbolAsync(HIP_SYMBOL(variable), src->at, BYTES, thread * BYTES, hipMemcpyDeviceToDevice, streams[slot]));
        hipMemcpyKind direction = dst->is_on_host() ? hipMemcpyDeviceToHost : hipMemcpyDeviceToDevice;
        CHECK(hipMemcpyFromSymbolAsync(dst->at, HIP_SYMBOL(variable), BYTES, thread * BYTES, direction, streams[slot]));
        Work{Work::copy, dst, src}.model();
        await(slot);
    }

    void go_through_own_pool() {
        Buffer *src = device_buffer(), *dst = kernel_buffer();
        int slot = any_slot();
        claim({src, dst}, slot);
        hipMemPoolProps properties = {hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}};
        hipMemPool_t pool;
        Buffer between = {Kind::pooled};
        CHECK(hipMemPoolCreate(&pool, &properties));
        CHECK(hipMallocFromPoolAsync((void**)&between.at, BYTES, pool, streams[slot]));
        for (Work work : {Work{Work::copy, &between, src}, Work{Work::kernel, dst, &between, dice.word()}})
            work.queue(streams[slot]), work.model();
        CHECK(hipFreeAsync(between.at, streams[slot]));
        await(slot);
        CHECK(hipMemPoolDestroy(pool));
    }

    void launch_from_module() {
        Work work = {Work::kernel, kernel_buffer(), kernel_buffer(), dice.word()};
        int slot = any_slot();
        claim({work.dst, work.src}, slot);
        hipModule_t module;
        hipFunction_t function;
        CHECK(hipModuleLoad(&module, module_path));
        CHECK(hipModuleGetFunction(&function, module, "mix"));
        CHECK(hipModuleLaunchKernel(function, 1, 1, 1, WORDS, 1, 1, 0, streams[slot], work.arguments().data(), nullptr));
        work.model();
        await(slot);
        CHECK(hipModuleUnload(module));
    }

    // The CPU fills the source of a copy after queuing it, and only then lets the stream go on.
    void hold_stream_up() {
        Work work = {Work::copy, device_buffer(), staging_buffer()};
        int slot = created_slot();
        unsigned own_flag = 0, *flag = dice.one_in(4) ? new_flag(true) : &own_flag;
        claim({work.src}, HOST);
        claim({work.dst, work.src}, slot);
        auto spin = [](void* flag) { while (!__atomic_load_n((unsigned*)flag, __ATOMIC_ACQUIRE)) usleep(50); };
        if (flag == &own_flag) CHECK(hipLaunchHostFunc(streams[slot], spin, flag));
        else CHECK(hipStreamWaitValue32(streams[slot], flag, 1, hipStreamWaitValueEq));
        work.queue(streams[slot]);
        GIVES(hipStreamQuery(streams[slot]), hipErrorNotReady);
        for (int i = 0; i < WORDS; i++) work.src->at[i] = work.src->model[i] = dice.word();
        __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
        work.model();
        await(slot);
    }

    void ask() {
        Buffer* buffer = device_buffer();
        hipPointerAttribute_t attributes;
        CHECK(hipPointerGetAttributes(&attributes, buffer->at + dice.below(WORDS)));
        EXPECT(attributes.type == hipMemoryTypeDevice);
        unsigned flags, slot = created_slot();
        CHECK(hipStreamGetFlags(streams[slot], &flags));
        EXPECT((flags == hipStreamDefault) == is_blocking[slot]);
        GIVES(hipSetDevice(1000), hipErrorInvalidDevice);
        GIVES(hipGetLastError(), hipErrorInvalidDevice);
        CHECK(hipGetLastError());
    }

    void step() {
        using Step = void (*)(Program&);
        static const struct { int weight; bool is_alone; Step run; } steps[] = {
            {80, false, [](Program& p) { p.queue_work(); }},
            {30, false, [](Program& p) { p.use_from_cpu(); }},
            {24, false, [](Program& p) { p.replace_buffer(); }},
            {12, false, [](Program& p) { p.await(p.any_slot()); }},
            {12, true, [](Program& p) { p.new_graph(); }},
            {12, true, [](Program& p) { p.any_recipe().launch(); }},
            {10, true, [](Program& p) { p.any_recipe().change(), p.any_recipe().launch(); }},
            {4, true, [](Program& p) { p.replace_stream(SLOTS - 1); }},
            {4, false, [](Program& p) { p.go_through_array(); }},
            {4, false, [](Program& p) { p.go_through_variable(); }},
            {4, false, [](Program& p) { p.ask(); }},
            {2, false, [](Program& p) { p.go_through_own_pool(); }},
            {2, false, [](Program& p) { p.launch_from_module(); }},
            {2, true, [](Program& p) { p.hold_stream_up(); }},
        };
        int total = 0;
        for (auto& step : steps) total += step.weight;
        auto* step = steps;
        for (int thrown = dice.below(total); thrown >= step->weight; step++) thrown -= step->weight;
        std::unique_lock alone{turn, std::defer_lock};
        std::shared_lock beside_others{turn, std::defer_lock};
        step->is_alone ? alone.lock() : beside_others.lock();
        step->run(*this);
    }

    // A copy reads what a fill in another stream writes. Between them comes something that only looks like an order.
    void race() {
        char* bytes;
        CHECK(hipMalloc(&bytes, 2 * BYTES));
        int from = any_slot(), to;
        do to = any_slot();
        while (to == from || (from != NULL_SLOT && to == NULL_SLOT && is_blocking[from]));
        if (are_linked(from, to)) {
            to = SLOTS - 1;
            CHECK(hipStreamDestroy(streams[to]));
            CHECK(hipStreamCreateWithFlags(&streams[to], hipStreamNonBlocking));
            is_blocking[to] = false;
        }
        hipEvent_t too_early = mark(from);
        unsigned* flag = new_flag(false);
        CHECK(hipStreamWriteValue32(streams[from], flag, 1, 0));
        CHECK(hipMemsetAsync(bytes, 1, BYTES, streams[from]));
        switch (dice.below(5)) {
            case 0: CHECK(hipStreamWaitEvent(streams[to], too_early, 0)); break;
            case 1: CHECK(hipEventSynchronize(too_early)); break;
            case 2: CHECK(hipStreamWaitValue32(streams[to], flag, 1, hipStreamWaitValueGte)); break;
            case 3: CHECK(hipStreamWaitEvent(streams[from], mark(to), 0)); break;
            default: if (to != NULL_SLOT) CHECK(hipStreamSynchronize(streams[to]));
        }
        CHECK(hipMemcpyAsync(bytes + BYTES, bytes, BYTES, hipMemcpyDeviceToDevice, streams[to]));
        if (Words result; reads_race) {
            CHECK(hipDeviceSynchronize());
            CHECK(hipMemcpy(&result, bytes + BYTES, BYTES, hipMemcpyDeviceToHost));
        }
        CHECK(hipFree(bytes));
    }

    unsigned run(int steps, bool has_race) {
        for (int index = 0, race_at = dice.below(steps); index < steps; index++) {
            if (has_race && index == race_at) race();
            step();
        }
        std::unique_lock lock{turn};
        for (Recipe& recipe : recipes) recipe.destroy();
        finish();
        return digest;
    }
};

int main(int argc, char** argv) {
    module_path = argv[3];
    bool has_race = argc > 4;
    reads_race = argc > 5;
    for_each_seed(argv, [&](Dice dice) {
        int count = has_race || !dice.one_in(4) ? 1 : 2 + dice.below(MAX_THREADS - 1);
        std::vector<std::thread> threads;
        std::atomic<unsigned> digest{0}, running(count);
        auto run = [&](Dice dice, int thread) {
            std::shared_lock lock{turn};
            Program program(dice, thread, count > 1);
            lock.unlock();
            digest += program.run(4 + 24 / count, has_race);
            // HIP destroys a thread's own stream as it ends, and can crash another's call that is using that.
            for (running--; running > 0;) usleep(100);
        };
        for (int thread = 1; thread < count; thread++) threads.emplace_back(run, Dice{dice.word()}, thread);
        run(dice, 0);
        for (std::thread& thread : threads) thread.join();
        return std::to_string(digest);
    });
}
