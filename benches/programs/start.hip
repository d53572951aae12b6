// Starts HIP, with whichever libraries it is linked to.
#include <hip/hip_runtime.h>

int main() { return hipFree(nullptr) != hipSuccess; }
