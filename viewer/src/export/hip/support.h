// What main.cpp needs to load its files and to compare its results.
#pragma once
#include <hip/hip_ext.h>
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string>
#include <type_traits>

enum ExitStatus { SAME = 0, FAILS_AS_RECORDED = 1, DIFFERS = 2, CANNOT_RUN = 3 };

template <typename... Values>
[[noreturn]] void finish(ExitStatus status, const char* format, Values... values) {
    printf(format, values...);
    printf("\n");
    fflush(stdout);
    // After a GPU fault, HIP's exit handlers may never return.
    _exit(status);
}

// ---- Statuses

inline hipError_t recorded_fault = hipSuccess;
inline int failed_calls = 0;

inline std::string status_name(hipError_t status) { return hipGetErrorName(status); }
inline std::string status_name(int status) { return "status " + std::to_string(status); }

template <typename Status>
void expect(const char* call, Status status, Status recorded) {
    // A fault shows at whichever call comes after it.
    if (std::is_same_v<Status, hipError_t> && recorded_fault != hipSuccess && int(status) == recorded_fault)
        finish(FAILS_AS_RECORDED, "fails as recorded: %s gave %s", call, status_name(status).c_str());
    if (status != recorded)
        finish(DIFFERS, "differs: %s gave %s, and was recorded with %s", call, status_name(status).c_str(),
               status_name(recorded).c_str());
    if (status == Status(0)) return;
    printf("%s gave %s, as recorded\n", call, status_name(status).c_str());
    failed_calls++;
}

#define GIVES(recorded, ...) expect(#__VA_ARGS__, __VA_ARGS__, recorded)
#define CHECK(...) expect(#__VA_ARGS__, __VA_ARGS__, decltype(__VA_ARGS__)(0))

// ---- Files

// They lie in the folder that the argument names, in the current one, or beside the program or its source.
inline void find_files(int argc, char** argv, std::string source) {
    auto folder_of = [](std::string path) { return path.substr(0, path.rfind('/') + 1); };
    if (argc > 1 && chdir(argv[1]) != 0) finish(CANNOT_RUN, "cannot enter %s", argv[1]);
    for (std::string folder : {std::string("./"), folder_of(argv[0]), folder_of(source)})
        if (argc > 1 || (access((folder + "support.h").c_str(), F_OK) == 0 && chdir(folder.c_str()) == 0)) return;
}

inline char* host_memory(size_t size) {
    char* memory = (char*)aligned_alloc(4096, (size / 4096 + 1) * 4096);
    if (!memory) finish(CANNOT_RUN, "cannot allocate %zu bytes", size);
    return memory;
}

inline char* read_file(const char* name, size_t* size_out = nullptr) {
    FILE* file = fopen(name, "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0) finish(CANNOT_RUN, "cannot read %s: give its folder as the argument", name);
    size_t size = ftell(file);
    char* bytes = host_memory(size);
    rewind(file);
    if (fread(bytes, 1, size, file) != size || fclose(file) != 0) finish(CANNOT_RUN, "cannot read %s", name);
    if (size_out) *size_out = size;
    return bytes;
}

// ---- Buffers

// An allocation that a file's contents point into: where it lay, and where it lies now.
struct Moved {
    uint64_t recorded, size;
    char* now;
};

inline void put(void* place, const void* pointer) { memcpy(place, &pointer, sizeof pointer); }

inline char* read_buffer(const char* name, size_t* size, std::initializer_list<Moved> moves) {
    char* bytes = read_file(name, size);
    for (size_t at = 0; moves.size() > 0 && at + 8 <= *size; at += 8) {
        uint64_t word;
        memcpy(&word, bytes + at, 8);
        for (const Moved& moved : moves)
            if (word - moved.recorded < moved.size) put(bytes + at, moved.now + (word - moved.recorded));
    }
    return bytes;
}

inline void load(char* memory, const char* name, std::initializer_list<Moved> moves = {}) {
    size_t size;
    char* bytes = read_buffer(name, &size, moves);
    memcpy(memory, bytes, size);
    free(bytes);
}

inline size_t compared_bytes = 0;

inline void compare(const char* memory, const char* name, std::initializer_list<Moved> moves = {}) {
    size_t size, first = 0, count = 0;
    char* recorded = read_buffer(name, &size, moves);
    for (size_t at = 0; at < size; at++)
        if (memory[at] != recorded[at] && count++ == 0) first = at;
    if (count > 0)
        finish(DIFFERS, "differs: %zu bytes of %s, first at offset %zu: %02x, and was recorded as %02x", count, name, first,
               uint8_t(memory[first]), uint8_t(recorded[first]));
    compared_bytes += size;
    free(recorded);
}

// ---- Code that was compiled into the program is registered as the compiler's start-up code does it.

extern "C" {
void** __hipRegisterFatBinary(const void*);
void __hipRegisterFunction(void**, const void*, const char*, const char*, unsigned, void*, void*, void*, void*, void*);
void __hipRegisterVar(void**, void*, const char*, const char*, int, size_t, int, int);
}

inline void** register_code(const char* name) {
    struct Wrapper {
        uint32_t magic, version;
        void *bundle, *unused;
    };
    return __hipRegisterFatBinary(new Wrapper{0x48495046, 1, read_file(name), nullptr});
}

inline const void* register_kernel(void** code, const char* name) {
    void* stub = new char;
    __hipRegisterFunction(code, stub, name, name, ~0u, nullptr, nullptr, nullptr, nullptr, nullptr);
    return stub;
}

inline const void* register_variable(void** code, const char* name, size_t size) {
    void* shadow = new char;
    __hipRegisterVar(code, shadow, name, name, 0, size, 0, 0);
    return shadow;
}

// On the device, a __managed__ variable is a pointer of its name.
inline char* manage_variable(const void* pointer, size_t size) {
    char* memory;
    CHECK(hipMallocManaged((void**)&memory, size, hipMemAttachGlobal));
    CHECK(hipMemcpyToSymbol(pointer, &memory, sizeof memory, 0, hipMemcpyHostToDevice));
    return memory;
}
