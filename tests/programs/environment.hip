// HIP reads its variables when it starts, which can be long after the process did.
// info: GPU_MAX_HW_QUEUES=3
// report: GPU_MAX_HW_QUEUES was \"3\", and is unset
// absent: hunter2
// absent: set too late
#include "common.h"

int main() {
    setenv("GPU_MAX_HW_QUEUES", "3", 1);
    setenv("HIP_API_TOKEN", "hunter2", 1);
    setenv("DATABASE", "hunter2", 1);
    int* data = upload(1);
    setenv("HIP_LATE", "set too late", 1);
    show("data", data);
}
