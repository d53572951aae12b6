// Two processes take turns on one allocation.
// not on the cpu: shared with another process
#include <sys/wait.h>

#include "common.h"

int main() {
    int channel[2], status;
    hipIpcMemHandle_t handle;
    EXPECT(pipe(channel) == 0);
    if (fork() == 0) {
        int* shared;
        EXPECT(read(channel[0], &handle, sizeof handle) == sizeof handle);
        CHECK(hipIpcOpenMemHandle((void**)&shared, handle, hipIpcMemLazyEnablePeerAccess));
        mix<<<1, N / 2>>>(shared + N / 2, shared, 1);
        CHECK(hipDeviceSynchronize());
        CHECK(hipIpcCloseMemHandle(shared));
        return 0;
    }
    int* data = upload(1);
    CHECK(hipIpcGetMemHandle(&handle, data));
    EXPECT(write(channel[1], &handle, sizeof handle) == sizeof handle);
    EXPECT(wait(&status) > 0 && status == 0);
    show("data", data);
}
