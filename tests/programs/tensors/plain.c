/* The header in C, with no HIP and nothing linked. */
#include <stdio.h>

#include "../../../include/hiptape_tensors.h"

int main(void) {
    static float block[6];
    static const int64_t shape[] = {2, 3};
    hiptapeTensorAllocated(block, sizeof block, "f32", shape, 2, NULL);
    hiptapeTensorFreed(block);
    hiptapeTensorReleased(block);
    return puts("done") < 0;
}
