// ---- Host memory that the CPU and the GPU both write
// The recording shows that it changed while GPU work was outstanding, and not who changed it. So the GPU gets its
// chance first. What it has not written once it is idle, or once it seems to be waiting itself, the CPU then writes.

#include <algorithm>
#include <memory>
#include <set>
#include <thread>
#include <utility>

// CPU means that no running kernel can write these bytes, and later work reads them. COPY means that no kernel can reach them.
enum Writer { GPU, CPU, COPY };

struct Change {
    char *start, *memory;
    std::string before, after, name;
    Writer writer;

    bool is_due(size_t at) const { return before[at] != after[at] && ((volatile char*)memory)[at] != after[at]; }
};

inline std::vector<Change> changes;
inline std::mutex changes_mutex;
// Where the GPU has waited for the CPU; and the watched memory that has held other bytes than were recorded.
inline std::set<char*> answered, out_of_step;

inline char* start_of(char* memory) { return std::prev(watched.upper_bound(memory))->first; }

inline void check_that_all_was_in_step() {
    if (!out_of_step.empty() && unproven.empty())
        unproven = "host memory held other bytes than were recorded, and the program had not waited through HIP for the work that writes to it";
}

inline void watch(char* memory, size_t size) {
    if (out_of_step.count(memory)) check_that_all_was_in_step();
    watched.erase(watched.lower_bound(memory), watched.lower_bound(memory + size));
    watched[memory].assign(memory, size);
}

// A copy was on its way into these bytes when they were recorded.
inline void was_being_written(char* memory, const char* name) {
    for_each_piece(name, [&](size_t offset, char* bytes, size_t size) { memcpy(as_recorded(memory + offset, size), bytes, size); });
}

inline void will_change(char* memory, const char* name, Writer writer) {
    std::lock_guard lock(changes_mutex);
    for_each_piece(name, [&](size_t offset, char* bytes, size_t size) {
        char* known = as_recorded(memory + offset, size);
        Change change{start_of(memory), memory + offset, {known, size}, {bytes, size}, name, writer};
        memcpy(known, bytes, size);
        translate(change.before.data(), size);
        translate(change.after.data(), size);
        changes.push_back(std::move(change));
    });
}

// The program learned without a call that this copy had arrived, and may have changed its bytes since.
inline void will_arrive(char* memory, const char* name) {
    std::lock_guard lock(changes_mutex);
    for_each_piece(name, [&](size_t offset, char* bytes, size_t size) {
        translate(bytes, size);
        changes.push_back({nullptr, memory + offset, {bytes, size}, {bytes, size}, name, COPY});
        for (char& byte : changes.back().before) byte = ~byte;
    });
}

// Counts the changed bytes that the GPU has written alike, and writes those that it has left alone.
inline void make_changes(bool is_gpu_waiting) {
    struct Write {
        char* memory;
        std::string bytes;
    };
    std::vector<Write> writes;
    for (Change& change : changes) {
        if (change.writer == COPY) {
            Comparison comparison;
            comparison.add(change.memory, change.after.data(), change.after.size(), 0);
            compared_bytes += comparison.same;
            if (comparison.same < change.after.size()) out_of_step.insert(nullptr);
            continue;
        }
        for (size_t word = 0; word < change.after.size(); word += 8) {
            // A number is judged whole, since a later value can share some bytes with the old one.
            size_t end = std::min(word + 8, change.after.size());
            bool has_moved_on = false;
            for (size_t at = word; at < end; at++) has_moved_on |= change.is_due(at) && change.memory[at] != change.before[at];
            if (has_moved_on && !(end == word + 8 && is_same_address(word_at(as_recorded(change.memory + word, 8)), word_at(change.memory + word))))
                out_of_step.insert(change.start);
            for (size_t at = word; at < end && !has_moved_on; at++) {
                if (!change.is_due(at)) {
                    compared_bytes += change.before[at] != change.after[at];
                    continue;
                }
                if (writes.empty() || writes.back().memory + writes.back().bytes.size() != change.memory + at) writes.push_back({change.memory + at});
                writes.back().bytes += change.after[at];
                given_bytes++;
                if (is_gpu_waiting) answered.insert(change.memory);
                else if (change.writer == GPU && unproven.empty())
                    unproven = "the GPU did not write the bytes of " + change.name + ": either the CPU wrote them while a kernel ran, or the kernel did nothing here";
            }
        }
    }
    // A flag must come after the data that it announces. It is small, and mostly lies behind them.
    auto rank = [](const Write& write) { return std::pair(write.bytes.size(), -uintptr_t(write.memory)); };
    std::sort(writes.begin(), writes.end(), [&](const Write& a, const Write& b) { return rank(a) > rank(b); });
    for (Write& write : writes) {
        memcpy(write.memory, write.bytes.data(), write.bytes.size());
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }
    changes.clear();
}

enum Streams { RUNNING, CAPTURING };

// `recorded` is how long the GPU had had for these changes.
inline void catch_up(double recorded, Streams streams = RUNNING) {
    std::lock_guard lock(changes_mutex);
    auto is_idle = std::make_shared<std::atomic<bool>>(false);
    // Asking would break a capture.
    bool may_ask = streams == RUNNING;
    for (double start = seconds();; usleep(200), calls_made++) {
        bool was_idle = *is_idle, is_due = false, was_answered = false;
        for (const Change& change : changes) {
            size_t at = 0;
            while (at < change.after.size() && !change.is_due(at)) at++;
            if (at < change.after.size()) is_due = true, was_answered |= answered.count(change.memory) > 0;
        }
        double waited = seconds() - start, patience = was_answered ? 0.05 + recorded : 1 + 10 * recorded;
        if (!is_due || was_idle || waited > patience) return make_changes(is_due && !was_idle);
        if (waited < 0.005 || !std::exchange(may_ask, false)) continue;
        std::thread([is_idle] {
            int devices = 0;
            (void)hipGetDeviceCount(&devices);
            for (int device = 0; device < devices; device++) (void)hipSetDevice(device), (void)hipDeviceSynchronize();
            *is_idle = true;
        }).detach();
        usleep(5000);
    }
}

// No work that could write to it is left, so all of it must be as it was.
inline void compare_watched(char* memory, const char* name) {
    std::lock_guard lock(changes_mutex);
    Comparison comparison;
    const std::string& recorded = watched[memory];
    comparison.add(memory, recorded.data(), recorded.size(), 0);
    if (comparison.different > 0 && answered.lower_bound(memory) != answered.lower_bound(memory + recorded.size()))
        doubt = "the CPU wrote there for a running kernel, and the recording does not say in which order";
    comparison.judge(name);
    auto is_elsewhere = [&](const Change& change) { return change.start != memory; };
    auto own = std::stable_partition(changes.begin(), changes.end(), is_elsewhere);
    for (auto change = own; change != changes.end(); change++)
        for (size_t at = 0; at < change->after.size(); at++) compared_bytes += change->before[at] != change->after[at];
    changes.erase(own, changes.end());
    out_of_step.erase(memory);
}

// While a call waited for a kernel, another thread of the program may have written what that kernel waited for.
inline void answer_stalled_kernels(double longest_wait) {
    std::thread([=] {
        constexpr double TICK = 0.05;
        // Ticks, unlike the clock, stop in a debugger.
        for (int calls = -1, ticks = 0; hanging_since == 0; usleep(TICK * 1e6), ticks++) {
            if (calls != calls_made) calls = calls_made, ticks = 0;
            if (ticks * TICK < 3 + 10 * longest_wait) continue;
            std::lock_guard lock(changes_mutex);
            if (changes.empty() && !answered.empty())
                finish(CANNOT_TELL, "cannot tell: a running kernel waits for the CPU, and the recording lacks what the CPU wrote between its calls");
            make_changes(true);
            ticks = 0;
        }
    }).detach();
}
