// One stream finishes its work while a host function holds another up. With one hardware queue for both, it could not.
#include <atomic>

#include "../common.h"

std::atomic<bool> has_begun, may_end;

int main() {
    int* data = upload(1);
    hipStream_t held = new_stream(hipStreamNonBlocking), other = new_stream(hipStreamNonBlocking);
    CHECK(hipLaunchHostFunc(held, [](void*) { for (has_begun = true; !may_end;) usleep(1000); }, nullptr));
    while (!has_begun) usleep(1000);
    mix<<<1, N, 0, other>>>(data, data, 1);
    CHECK(hipStreamSynchronize(other));
    may_end = true;
    show("data", data);
}
