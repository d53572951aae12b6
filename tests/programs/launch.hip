// The smallest useful program: upload, launch, read back.
// checked: 256
// dump: hipMalloc(ptr=&dev1, size=256) = hipSuccess
// dump: hipMemcpy(dst=dev1, src=
// dump: kind=hipMemcpyHostToDevice) = hipSuccess
// dump: hipLaunchKernel(function_address=mix, numBlocks={1,1,1}, dimBlocks={32,1,1}, args=(dev1+128, dev1, -7)
// dump: hipFree(ptr=dev1) = hipSuccess
#include "common.h"

int main() {
    int* data = upload(1);
    mix<<<1, N / 2>>>(data + N / 2, data, -7);
    show("data", data);
    CHECK(hipFree(data));
}
