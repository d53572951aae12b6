// Launches with an attribute from some later release. HIP stops reading the list at the one before it.
#include "../common.h"

int main() {
    int *data = upload(1), salt = 2;
    void* args[] = {&data, &data, &salt};
    hipLaunchAttribute attributes[2] = {};
    attributes[0].id = hipLaunchAttributeCooperative, attributes[0].val.cooperative = 1;
    attributes[1].id = hipLaunchAttributeID(15);
    hipLaunchConfig_t config{dim3(1), dim3(N), 0, nullptr, attributes, 2};
    CHECK(hipLaunchKernelExC(&config, (void*)mix, args));
    show("data", data);
}
