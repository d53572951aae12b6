// Exports of rocBLAS and hipBLASLt that their C headers do not declare.
#pragma once
#include <hipblaslt/hipblaslt.h>

extern "C" void rocblas_shutdown();
extern "C" void hipblaslt_abort();

// The one function of the C++ interface that changes a descriptor which the C functions take.
namespace hipblaslt_ext {
hipblasStatus_t copyMatmul(hipblasLtMatmulDesc_t src, hipblasLtMatmulDesc_t dst);
}
