// Runs Python from its shared library, closes that, and goes on with HIP: embedder LIBRARY ARGUMENT...
#include <dlfcn.h>

int hipDeviceSynchronize(void);

int main(int argc, char** argv) {
    void* python = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
    int (*run)(int, char**) = dlsym(python, "Py_BytesMain");
    // This has no Python frames, and the interpreter has not started.
    return hipDeviceSynchronize() || run(argc - 1, argv + 1) || dlclose(python) || hipDeviceSynchronize();
}
