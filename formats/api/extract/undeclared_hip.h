// Functions that libamdhip64 exports, but that its headers do not declare under the exported symbol.
#include <hip/hip_deprecated.h>
#include <hip/hip_runtime_api.h>

// The headers redirect these names to R0600. The plain symbols serve programs built before ROCm 6.
#undef hipChooseDevice
#undef hipGetDeviceProperties

extern "C" {

// Declares hipGetCmdName, but forgets its C linkage.
#include <hip/amd_detail/hip_runtime_prof.h>

hipError_t hipChooseDevice(int* device, const hipDeviceProp_tR0000* prop);
hipError_t hipGetDeviceProperties(hipDeviceProp_tR0000* prop, int device);

void hipRegisterTracerCallback(int (*function)(uint32_t domain, uint32_t operation, void* data));

// HIP calls it inside each call that fails, for a debugger to stop at.
void __hipOnError(const void* info);

// hip_profiler_ext.h declares these too, with a record type that only HIP's own profiler reads.
hipError_t hipProfilerEnableExt(uint64_t* start_record_id, uint64_t state);
hipError_t hipProfilerDisableExt(uint64_t* end_record_id);
hipError_t hipProfilerGetRecordsExt(const void** chunks, size_t* chunk_count, size_t* chunk_size, size_t* total_count);
hipError_t hipProfilerRegisterChunkCallbackExt(void (*cb)(const void*, uint32_t, uint32_t, void*), void* user_data);

// The compiler emits the calls to these. Names follow the pointer types in hip_api_trace.hpp.
void** __hipRegisterFatBinary(const void* data);
void __hipUnregisterFatBinary(void** modules);
// tid and bid point to uint3, a C++ template with the layout of dim3.
void __hipRegisterFunction(void** modules, const void* hostFunction, char* deviceFunction, const char* deviceName,
                           unsigned threadLimit, dim3* tid, dim3* bid, dim3* blockDim, dim3* gridDim, int* wSize);
void __hipRegisterVar(void** modules, void* var, char* hostVar, char* deviceVar, int ext, size_t size, int constant,
                      int global);
void __hipRegisterManagedVar(void* hipModule, void** pointer, void* init_value, const char* name, size_t size,
                             unsigned align);
void __hipRegisterSurface(void** modules, void* var, char* hostVar, char* deviceVar, int type, int ext);
void __hipRegisterTexture(void** modules, void* var, char* hostVar, char* deviceVar, int type, int norm, int ext);

// Older headers gave these two launches C++ linkage, so the library exports each of them twice.
hipError_t hipExtModuleLaunchKernel_cxx(hipFunction_t f, uint32_t globalWorkSizeX, uint32_t globalWorkSizeY,
                                        uint32_t globalWorkSizeZ, uint32_t localWorkSizeX, uint32_t localWorkSizeY,
                                        uint32_t localWorkSizeZ, size_t sharedMemBytes, hipStream_t hStream,
                                        void** kernelParams, void** extra, hipEvent_t startEvent,
                                        hipEvent_t stopEvent, uint32_t flags)
    asm("_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j");
hipError_t hipHccModuleLaunchKernel_cxx(hipFunction_t f, uint32_t globalWorkSizeX, uint32_t globalWorkSizeY,
                                        uint32_t globalWorkSizeZ, uint32_t localWorkSizeX, uint32_t localWorkSizeY,
                                        uint32_t localWorkSizeZ, size_t sharedMemBytes, hipStream_t hStream,
                                        void** kernelParams, void** extra, hipEvent_t startEvent,
                                        hipEvent_t stopEvent)
    asm("_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_");
}
