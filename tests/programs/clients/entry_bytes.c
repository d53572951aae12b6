// Prints the first bytes of each named function that a library has. A hook changes them.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
    void* library = dlopen(argv[1], RTLD_NOW);
    for (int i = 2; i < argc; i++) {
        unsigned long* code = dlsym(library, argv[i]);
        if (code) printf("%s %016lx\n", argv[i], *code);
    }
}
