// Prints the first bytes of each named function of a library. A hook changes them.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
    void* library = dlopen(argv[1], RTLD_NOW);
    for (int i = 2; i < argc; i++) printf("%s %016lx\n", argv[i], *(unsigned long*)dlsym(library, argv[i]));
}
