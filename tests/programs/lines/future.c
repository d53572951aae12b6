// Looks like a Python whose structs nobody knows yet.
#include <stdlib.h>

int hipDeviceSynchronize(void);

char PyCode_Type[512];
const char* Py_GetVersion(void) { return VERSION; }
int Py_IsInitialized(void) { return 1; }
void* PyGILState_GetThisThreadState(void) { abort(); }

int main(void) { return hipDeviceSynchronize() || hipDeviceSynchronize(); }
