// After oneapi-src/unified-runtime 2276. One base event serves every GPU, so times on the second are taken from an event
// of the first.
// A perfect tool says: hipEventElapsedTime was given event1 of device 0 and event3 of device 1.
#include "report.h"

int main(int argc, char** argv) {
    hipEvent_t base[2], now;
    for (int device = 0; device < 2; device++) {
        if (is_fixed(argc, argv)) OK(hipSetDevice(device));
        OK(hipEventCreate(&base[device]));
        OK(hipEventRecord(base[device]));
    }
    OK(hipSetDevice(1));
    OK(hipEventCreate(&now));
    OK(hipEventRecord(now));
    OK(hipEventSynchronize(now));
    OK(hipEventSynchronize(base[1]));
    float milliseconds;
    OK(hipEventElapsedTime(&milliseconds, base[1], now));  // mistake
    return outcome(true);
}
