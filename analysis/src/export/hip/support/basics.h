// What main.cpp needs to load its files and to compare its results.
#pragma once
#include <hip/hip_ext.h>
#include <hip/hip_runtime.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <map>
#include <mutex>
#include <string>
#include <type_traits>
#include <vector>

// ---- The outcome

enum ExitStatus { SAME = 0, FAILS_AS_RECORDED = 1, DIFFERS = 2, CANNOT_TELL = 3 };

// A result can depend on an address in a way that no translation finds. So after a difference the program starts over,
// and one of its two runs has memory where it was recorded.
inline const bool is_second_run = getenv("REPRODUCER_SECOND_RUN");
inline bool keeps_addresses = false;

// What could be to blame for a difference, and what has kept this run from proving that there is none.
inline std::string doubt, unproven;
inline size_t compared_bytes = 0, given_bytes = 0;
inline std::atomic<int> calls_made{0}, failed_calls{0};

[[noreturn]] inline void finish(ExitStatus status, const std::string& text) {
    puts(text.c_str());
    fflush(stdout);
    // After a GPU fault, HIP's exit handlers may never return.
    _exit(status);
}

[[noreturn]] inline void differs(const std::string& what) {
    if (!is_second_run && doubt.empty()) {
        fprintf(stderr, "%s; running again with memory at %s addresses\n", what.c_str(), keeps_addresses ? "new" : "its recorded");
        fflush(stdout);
        setenv("REPRODUCER_SECOND_RUN", "1", 1);
        execl("/proc/self/exe", "reproducer", ".", nullptr);
    }
    if (!doubt.empty()) finish(CANNOT_TELL, "cannot tell: " + what + "; but " + doubt);
    finish(DIFFERS, "differs: " + what);
}

[[noreturn]] inline void finish_as_recorded(ExitStatus status) {
    if (!unproven.empty()) finish(CANNOT_TELL, "cannot tell: " + unproven);
    std::string text = "the same as recorded: " + std::to_string(compared_bytes) + " bytes compared";
    if (given_bytes > 0) text += ", and " + std::to_string(given_bytes) + " taken as the CPU's input to running work";
    finish(status, keeps_addresses ? text + ", with memory at its recorded addresses" : text);
}

// ROCm can answer a GPU fault by aborting.
inline void expect_no_abort() {
    signal(SIGABRT, [](int) { differs("the program was aborted"); });
}

// ---- Calls

inline hipError_t recorded_fault = hipSuccess;

inline std::string status_name(hipError_t status) { return hipGetErrorName(status); }
inline std::string status_name(int status) { return "status " + std::to_string(status); }

template <typename Status>
[[gnu::noinline]] void expect(const char* text, Status status, Status recorded = Status(0)) {
    std::string call = text;
    calls_made++;
    // A fault shows at whichever call comes after it.
    if (std::is_same_v<Status, hipError_t> && recorded_fault != hipSuccess && int(status) == recorded_fault)
        finish(FAILS_AS_RECORDED, "fails as recorded: " + call + " gave " + status_name(status));
    if (status != recorded) differs(call + " gave " + status_name(status) + ", and was recorded with " + status_name(recorded));
    if (status == Status(0)) return;
    printf("%s gave %s, as recorded\n", text, status_name(status).c_str());
    failed_calls++;
}

template <typename Poll>
hipError_t until_ready(Poll poll) {
    for (;; usleep(100))
        if (hipError_t status = poll(); status != hipErrorNotReady) return status;
}

#define GIVES(recorded, ...) expect(#__VA_ARGS__, __VA_ARGS__, recorded)
#define CHECK(...) expect(#__VA_ARGS__, __VA_ARGS__)
#define POLL(...) expect(#__VA_ARGS__, until_ready([&] { return __VA_ARGS__; }))

// A query can leave an output as it was, which here is null.
template <typename Variable, typename Output>
void take(Variable& variable, Output output) {
    if (output) variable = Variable(output);
}

inline double seconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

inline std::atomic<double> hanging_since{0};

inline void never_returned() {
    puts("in the recording, the next call never returned");
    fflush(stdout);
    if (hanging_since == 0) hanging_since = seconds();
}

// ---- Files

// They lie in the folder that the argument names, in the current one, or beside the program or its source.
inline void find_files(int argc, char** argv, std::string source) {
    auto folder_of = [](std::string path) { return path.substr(0, path.rfind('/') + 1); };
    if (argc > 1 && chdir(argv[1]) != 0) finish(CANNOT_TELL, std::string("cannot enter ") + argv[1]);
    for (std::string folder : {std::string("./"), folder_of(argv[0]), folder_of(source)})
        if (argc > 1 || (access((folder + "support.h").c_str(), F_OK) == 0 && chdir(folder.c_str()) == 0)) return;
}

// It starts `offset` bytes into a page.
inline char* host_memory(size_t size, size_t offset = 0) {
    void* memory = mmap(nullptr, size + offset + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) finish(CANNOT_TELL, "cannot allocate " + std::to_string(size) + " bytes");
    return (char*)memory + offset;
}

inline std::string contents_of(const std::string& name) {
    FILE* file = fopen(name.c_str(), "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0) finish(CANNOT_TELL, "cannot read " + name + ": give its folder as the argument");
    std::string bytes(ftell(file), 0);
    rewind(file);
    if (fread(bytes.data(), 1, bytes.size(), file) != bytes.size() || fclose(file) != 0) finish(CANNOT_TELL, "cannot read " + name);
    return bytes;
}

inline char* read_file(const char* name) {
    std::string bytes = contents_of(name);
    return (char*)memcpy(host_memory(bytes.size()), bytes.data(), bytes.size());
}

inline uint64_t word_at(const char* bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// A .bin file is one piece. In a .pieces file, each comes after eight bytes for its offset and eight for its size.
template <typename Visit>
void for_each_piece(const std::string& name, Visit visit) {
    std::string bytes = contents_of(name);
    if (name.find(".pieces") == name.npos) return visit(0, bytes.data(), bytes.size());
    for (size_t at = 0, size; at < bytes.size(); at += 16 + size) {
        if (bytes.size() - at < 16 || (size = word_at(&bytes[at + 8])) > bytes.size() - at - 16) finish(CANNOT_TELL, name + " is cut off");
        visit(word_at(&bytes[at]), &bytes[at + 16], size);
    }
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

// On each device, a __managed__ variable is a pointer of its name.
inline char* manage_variable(const void* pointer, size_t size, std::initializer_list<int> devices) {
    char* memory;
    CHECK(hipMallocManaged((void**)&memory, size, hipMemAttachGlobal));
    for (int device : devices) {
        CHECK(hipSetDevice(device));
        CHECK(hipMemcpyToSymbol(pointer, &memory, sizeof memory, 0, hipMemcpyHostToDevice));
    }
    CHECK(hipSetDevice(0));
    return memory;
}
