// A library that allocates its scratch memory when it is first used.
#include <stddef.h>

int hipMalloc(void** pointer, size_t size);

static void* scratch;

int first_use(void) { return !scratch && hipMalloc(&scratch, 4096) != 0; }
