// Uses one of rocBLAS's thousands of kernels, and is then killed.
#include <dlfcn.h>

#include <csignal>

#include "../common.h"

int main() {
    void* rocblas = nullptr;
    for (auto name : {"librocblas.so.5", "librocblas.so.4"})
        if (!rocblas) rocblas = dlopen(name, RTLD_NOW);
    EXPECT(rocblas);
    auto create = (int (*)(void**))dlsym(rocblas, "rocblas_create_handle");
    auto copy = (int (*)(void*, int, int*, int, int*, int))dlsym(rocblas, "rocblas_scopy");
    void* handle;
    int *from = upload(1), *to = upload(2);
    EXPECT(create(&handle) == 0 && copy(handle, N / 2, from, 2, to, 1) == 0);
    show("every other", to);
    raise(SIGKILL);
}
