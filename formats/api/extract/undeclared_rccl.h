// What librccl exports and its header does not declare. rccl-tests asks these which algorithm a collective would get.
#include <rccl/rccl.h>

extern "C" {
ncclResult_t rcclGetAlgoInfo(ncclComm_t comm, int coll, uint64_t count, ncclDataType_t dataType, int collNetSupport,
                             int nvlsSupport, int numPipeOps, int* algo, int* protocol, int* maxChannels);
ncclResult_t rcclGetAlgoName(int algo, const char** name);
ncclResult_t rcclGetProtocolName(int protocol, const char** name);
}
