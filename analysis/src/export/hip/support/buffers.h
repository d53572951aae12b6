// ---- Inputs and results

// Host memory that kernels can reach, by its start, with what it held at this point of the recording.
inline std::map<char*, std::string> watched;

inline char* as_recorded(char* memory, size_t size) {
    auto next = watched.upper_bound(memory);
    if (next == watched.begin()) return nullptr;
    auto& [start, bytes] = *std::prev(next);
    return memory + size <= start + bytes.size() ? &bytes[memory - start] : nullptr;
}

inline void load(char* memory, const char* name) {
    for_each_piece(name, [&](size_t offset, char* bytes, size_t size) {
        if (char* known = as_recorded(memory + offset, size)) memcpy(known, bytes, size);
        translate(bytes, size);
        memcpy(memory + offset, bytes, size);
    });
}

struct Comparison {
    size_t same = 0, different = 0, unwritten = 0;
    std::string first;

    void add(const char* here, const char* recorded, size_t size, size_t offset) {
        if (memcmp(here, recorded, size) == 0) return void(same += size);
        for (size_t at = 0; at < size; at++) {
            if (here[at] == recorded[at]) {
                same++;
                continue;
            }
            size_t start = at < 7 ? 0 : at - 7;
            while (start <= at && !(start + 8 <= size && is_same_address(word_at(recorded + start), word_at(here + start)))) start++;
            if (start <= at) {
                same += start + 8 - at, at = start + 7;
            } else if (marks_memory() && here[at] == MARK) {
                unwritten++;
            } else if (different++ == 0) {
                char text[80];
                snprintf(text, sizeof text, "first at offset %zu: %02x, and was recorded as %02x", offset + at, uint8_t(here[at]), uint8_t(recorded[at]));
                first = text;
            }
        }
    }

    void judge(const std::string& name) {
        if (different > 0) differs(std::to_string(different) + " bytes of " + name + ", " + first);
        // A few bytes of any memory are the mark by chance.
        if (unwritten > 0 && same <= unwritten / 64) differs("nothing wrote the bytes of " + name);
        if (unwritten > 0 && unproven.empty())
            unproven = std::to_string(unwritten) + " bytes of " + name + " differ that nothing wrote here: padding, a half-used buffer, or work left undone";
    }
};

inline void compare(const char* memory, const char* name) {
    Comparison comparison;
    for_each_piece(name, [&](size_t offset, char* bytes, size_t size) { comparison.add(memory + offset, bytes, size, offset); });
    comparison.judge(name);
    compared_bytes += comparison.same;
}

// The recorded program could reach device memory through a large BAR, which this GPU may lack.
inline void load_on_device(char* memory, const char* name) {
    for_each_piece(name, [&](size_t offset, char* bytes, size_t size) {
        translate(bytes, size);
        CHECK(on_the_side([&](hipStream_t stream) { return hipMemcpyAsync(memory + offset, bytes, size, hipMemcpyDefault, stream); }));
    });
}

// The program may never have read these bytes, so those that nothing wrote do not count.
inline void compare_on_device(const char* memory, const char* name, Kind kind = DEVICE) {
    Comparison comparison;
    for_each_piece(name, [&](size_t offset, char* bytes, size_t size) {
        std::string here(size, 0);
        CHECK(on_the_side([&](hipStream_t stream) { return hipMemcpyAsync(here.data(), memory + offset, size, hipMemcpyDefault, stream); }));
        comparison.add(here.data(), bytes, size, offset);
    });
    comparison.unwritten = 0;
    if (comparison.different > 0 && kind == POOLED && is_second_run && !keeps_addresses) doubt = "nothing may have written them";
    comparison.judge(name);
    compared_bytes += comparison.same;
}
