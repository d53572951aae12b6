// The benchmark's work.
#include "check.h"

#include <algorithm>
#include <chrono>

// Prints the median nanoseconds of a launch.
CASE(launches) {
    int *value = on_device<int>(1);
    std::vector<double> batches(200);
    for (double &nanoseconds : batches) {
        auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < 1000; i++) add<<<1, 1>>>(value, 1);
        finish();
        nanoseconds = (std::chrono::steady_clock::now() - start).count() / 1000.;
    }
    std::sort(batches.begin(), batches.end());
    printf("%.0f", batches[batches.size() / 2]);
}
