// A library whose frames vary in size.
#include <alloca.h>
#include <stddef.h>

int hipMemsetAsync(void* data, int value, size_t size, void* stream);

__attribute__((noinline)) int clear_with_room(int* data, int room) {
    __asm__ volatile("" : : "r"(alloca(room)));
    return hipMemsetAsync(data, 0, 4, NULL) + 1;
}

int clear_from_below(int* data, int room) {
    char unused[256];
    __asm__ volatile("" : : "r"(unused));
    return clear_with_room(data, room) + 1;
}
