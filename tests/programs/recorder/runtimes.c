// Uses each runtime that it is given, in turn. After a `-`, it closes the last and says whether that has gone.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
    void* hip = NULL;
    int has_closed = 0;
    for (int index = 1; index < argc; index++) {
        if (!strcmp(argv[index], "-")) {
            dlclose(hip);
            has_closed = 1;
            puts(dlopen(argv[index - 1], RTLD_NOW | RTLD_NOLOAD) ? "still there" : "gone");
            continue;
        }
        int sent = index, back = 0;
        void* device;
        if (!(hip = dlopen(argv[index], RTLD_NOW))) return 2;
        // A runtime that has started cannot be unloaded safely, recorded or not.
        if (index + 1 < argc && !strcmp(argv[index + 1], "-")) {
            puts(((const char* (*)(int))dlsym(hip, "hipGetErrorName"))(0));
            continue;
        }
        int (*allocate)(void**, size_t) = dlsym(hip, "hipMalloc"), (*copy)(void*, void*, size_t, int) = dlsym(hip, "hipMemcpy");
        if (allocate(&device, 4) || copy(device, &sent, 4, 1) || copy(&back, device, 4, 2)) return 3;
        printf("%d\n", back);
    }
    // Two copies of HIP can crash as they shut down, recorded or not.
    fflush(stdout);
    if (!has_closed) _exit(0);
}
