// A healthy job that is killed during a wait has not hung.
// exit: 137
// checked: 256
// mutate: upload
// dump: hipDeviceSynchronize() <unfinished>
#include <signal.h>

#include "common.h"
#include "take_time.h"

int main() {
    int* data = upload(1);
    mix<<<1, N>>>(data, data, 1);
    show("data", data);
    fflush(stdout);
    take_time(2000);
    signal(SIGALRM, [](int) { raise(SIGKILL); });
    alarm(1);
    CHECK(hipDeviceSynchronize());
}
