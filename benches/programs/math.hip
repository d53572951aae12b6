// Loads the seven math libraries and starts HIP. Prints the CPU time that the process took until then, in milliseconds.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <ctime>

int main() {
    timespec time;
    if (hipFree(nullptr) != hipSuccess || clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time)) return 1;
    printf("%f\n", time.tv_sec * 1e3 + time.tv_nsec / 1e6);
}
