// One thread asks about the null stream while another's hipFree holds HIP's lock, and waits for a host function.
#include <atomic>
#include <thread>

#include "../common.h"

std::atomic<bool> has_begun;

int main() {
    int *data = upload(1), *spare = device_ints();
    CHECK(hipLaunchHostFunc(new_stream(0), [](void*) { has_begun = true, usleep(600000); }, nullptr));
    while (!has_begun) usleep(1000);
    std::thread freeing([&] { CHECK(hipFree(spare)); });
    usleep(200000);
    (void)hipStreamQuery(nullptr);
    freeing.join();
    mix<<<1, N>>>(data, data, 1);
    show("data", data);
}
