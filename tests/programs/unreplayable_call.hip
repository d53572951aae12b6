// Nothing is skipped in silence.
// verdict: incomplete
// report: hipImportExternalMemory
#include "common.h"

int main() {
    hipExternalMemory_t memory;
    EXPECT(hipImportExternalMemory(&memory, nullptr) != hipSuccess);
    show("data", upload(1));
}
