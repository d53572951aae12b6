// Knows nothing of HIP. Opens a plugin as hipDNN does, so that the plugin binds past anything preloaded.
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char** argv) {
    if (argc < 2) return 0;
    void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    return plugin == NULL || ((int (*)(void))dlsym(plugin, "round_trip"))();
}
