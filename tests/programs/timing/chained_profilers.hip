// Two profilers that each call the callback that they found, as HIP's own does. Prints how many kernels each heard of.
#include <link.h>

#include <atomic>
#include <vector>

#include "../common.h"

using Callback = int (*)(int domain, uint32_t op, void* data);
extern "C" void hipRegisterTracerCallback(Callback);

std::atomic<int> kernels[2];
Callback found[2];

template <int INDEX>
int profile(int domain, uint32_t op, void* data) {
    if (found[INDEX]) found[INDEX](domain, op, data);
    kernels[INDEX] += domain == 2 && op == 0 && reinterpret_cast<uintptr_t>(data) > 1;
    return domain == 2 ? 0 : -1;
}

// HIP exports no name for its variable. It is the word of its data that changes from one callback to the other.
Callback* find_variable() {
    static Callback *start, *end;
    dl_iterate_phdr([](dl_phdr_info* object, size_t, void*) {
        for (int i = 0; i < object->dlpi_phnum && strstr(object->dlpi_name, "libamdhip64"); i++) {
            const ElfW(Phdr)& segment = object->dlpi_phdr[i];
            if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W)) continue;
            uintptr_t base = object->dlpi_addr + segment.p_vaddr;
            start = reinterpret_cast<Callback*>((base + segment.p_filesz) & ~7);
            end = reinterpret_cast<Callback*>((base + segment.p_memsz) & ~7);
        }
        return 0;
    }, nullptr);
    std::vector<Callback> before(start, end);
    hipRegisterTracerCallback(profile<0>);
    std::vector<Callback> during(start, end);
    hipRegisterTracerCallback(nullptr);
    Callback* word = start;
    while (word < end && (during[word - start] == *word || before[word - start] != *word)) word++;
    EXPECT(word < end);
    return word;
}

int main() {
    int* data = upload(1);
    auto run = [&] {
        mix<<<1, N>>>(data, data, 1);
        CHECK(hipDeviceSynchronize());
    };
    Callback* variable = find_variable();
    found[0] = *variable;
    hipRegisterTracerCallback(profile<0>);
    run();
    found[1] = *variable;
    hipRegisterTracerCallback(profile<1>);
    run();
    hipRegisterTracerCallback(found[1]);
    run();
    hipRegisterTracerCallback(found[0]);
    run();
    printf("%d %d\n", kernels[0].load(), kernels[1].load());
}
