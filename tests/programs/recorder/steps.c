// Does as its arguments say, and then makes a round trip through the GPU.
//   calls COUNT | uploads COUNT (each 256 KiB of noise) | run COMMAND | pause PROMPT (until a line comes)
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
    static uint64_t noise[32 << 10], state = 1;
    char back[8];
    void* device;
    int failed = hipMalloc(&device, sizeof noise), ordinal;
    for (char** step = argv + 1; step + 1 < argv + argc; step += 2) {
        if (!strcmp(*step, "run")) failed |= system(step[1]);
        if (!strcmp(*step, "pause")) puts(step[1]), fflush(stdout), getchar();
        for (int left = atoi(step[1]); left && !strcmp(*step, "calls"); left--) failed |= hipGetDevice(&ordinal);
        for (int left = atoi(step[1]); left && !strcmp(*step, "uploads"); left--) {
            for (size_t at = 0; at < sizeof noise / 8; at++) state ^= state << 13, state ^= state >> 7, noise[at] = state ^= state << 17;
            failed |= hipMemcpy(device, noise, sizeof noise, hipMemcpyHostToDevice);
            failed |= hipMemcpy(back, device, sizeof back, hipMemcpyDeviceToHost);
        }
    }
    failed |= hipMemcpy(device, "done", 5, hipMemcpyHostToDevice) || hipMemcpy(back, device, 5, hipMemcpyDeviceToHost);
    puts(back);
    return failed != 0;
}
