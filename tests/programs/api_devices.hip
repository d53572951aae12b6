// Questions about devices, their settings, contexts, and launches on several at once.
// gpus: 2
#include "common.h"
// It needs the runtime's header first.
#include <hip/hip_deprecated.h>

// What programs that were built before ROCm 6 call.
extern "C" hipError_t old_properties(hipDeviceProp_tR0000*, int) asm("hipGetDeviceProperties");
extern "C" hipError_t old_choice(int*, const hipDeviceProp_tR0000*) asm("hipChooseDevice");
extern "C" const char* hipGetCmdName(unsigned);

void versions_and_errors() {
    int version;
    const char* text;
    void* function;
    hipDriverProcAddressQueryResult found;
    hipDriverEntryPointQueryResult entry;
    CHECK(hipInit(0));
    CHECK(hipDriverGetVersion(&version));
    CHECK(hipRuntimeGetVersion(&version));
    CHECK(hipGetProcAddress("hipMalloc", &function, HIP_VERSION_MAJOR * 100, 0, &found));
    CHECK(hipGetDriverEntryPoint("hipMalloc", &function, 0, &entry));
    CHECK(hipDrvGetErrorName(hipErrorNotReady, &text));
    CHECK(hipDrvGetErrorString(hipErrorNotReady, &text));
    printf("%s, %s, %s, %s\n", text, hipGetErrorString(hipErrorOutOfMemory), hipApiName(1), hipGetCmdName(0));
    GIVES(hipSetDevice(99), hipErrorInvalidDevice);
    GIVES(hipExtGetLastError(), hipErrorInvalidDevice);
    GIVES(hipProfilerStart(), hipErrorNotSupported);
    GIVES(hipProfilerStop(), hipErrorNotSupported);
    (void)hipGetLastError();
}

void descriptions() {
    int device, a, b;
    unsigned link, hops;
    size_t bytes, total;
    char text[100];
    hipUUID uuid;
    hipDeviceProp_t properties;
    hipDeviceProp_tR0000 old;
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    CHECK(hipGetDeviceCount(&a));
    CHECK(hipDeviceGet(&device, 1));
    CHECK(hipGetDeviceProperties(&properties, device));
    CHECK(hipChooseDevice(&a, &properties));
    CHECK(hipGetDevicePropertiesR0000(&old, device));
    CHECK(old_properties(&old, device));
    CHECK(hipChooseDeviceR0000(&a, &old));
    CHECK(old_choice(&a, &old));
    CHECK(hipDeviceGetAttribute(&a, hipDeviceAttributeWarpSize, device));
    CHECK(hipDeviceComputeCapability(&a, &b, device));
    CHECK(hipDeviceGetName(text, sizeof text, device));
    CHECK(hipDeviceGetPCIBusId(text, sizeof text, device));
    CHECK(hipDeviceGetByPCIBusId(&a, text));
    CHECK(hipDeviceGetUuid(&uuid, device));
    CHECK(hipDeviceTotalMem(&bytes, device));
    CHECK(hipMemGetInfo(&bytes, &total));
    CHECK(hipDeviceGetStreamPriorityRange(&a, &b));
    CHECK(hipDeviceGetTexture1DLinearMaxWidth(&bytes, &format, device));
    CHECK(hipDeviceCanAccessPeer(&a, 0, 1));
    CHECK(hipDeviceGetP2PAttribute(&a, hipDevP2PAttrAccessSupported, 0, 1));
    CHECK(hipExtGetLinkTypeAndHopCount(0, 1, &link, &hops));
}

void settings() {
    int valid[] = {0, 1};
    unsigned flags;
    size_t limit;
    hipFuncCache_t cache;
    hipSharedMemConfig banks;
    CHECK(hipSetValidDevices(valid, 2));
    CHECK(hipSetDeviceFlags(hipDeviceScheduleYield));
    CHECK(hipGetDeviceFlags(&flags));
    CHECK(hipDeviceSetLimit(hipLimitStackSize, 2048));
    CHECK(hipDeviceGetLimit(&limit, hipLimitStackSize));
    CHECK(hipDeviceSetCacheConfig(hipFuncCachePreferL1));
    CHECK(hipDeviceGetCacheConfig(&cache));
    CHECK(hipDeviceSetSharedMemConfig(hipSharedMemBankSizeFourByte));
    CHECK(hipDeviceGetSharedMemConfig(&banks));
    printf("settings: %u %zu %d %d\n", flags, limit, cache, banks);
    CHECK(hipDeviceEnablePeerAccess(1, 0));
    CHECK(hipDeviceDisablePeerAccess(1));
}

void expect_device(int expected) {
    int device;
    CHECK(hipCtxGetDevice(&device));
    EXPECT(device == expected);
    int* data = upload(expected);
    mix<<<1, N>>>(data, data, 1);
    show("in a context", data);
}

void contexts() {
    hipCtx_t first, second, current;
    unsigned number;
    int active;
    hipFuncCache_t cache;
    hipSharedMemConfig banks;
    CHECK(hipDevicePrimaryCtxRetain(&first, 0));
    CHECK(hipCtxCreate(&second, 0, 1));
    expect_device(1);
    CHECK(hipCtxPushCurrent(first));
    expect_device(0);
    CHECK(hipCtxPopCurrent(&current));
    CHECK(hipCtxSetCurrent(second));
    CHECK(hipCtxGetCurrent(&current));
    expect_device(1);
    CHECK(hipDevicePrimaryCtxGetState(0, &number, &active));
    CHECK(hipCtxEnablePeerAccess(first, 0));
    CHECK(hipCtxDisablePeerAccess(first));
    CHECK(hipCtxGetSharedMemConfig(&banks));
    GIVES(hipDevicePrimaryCtxSetFlags(0, 0), hipErrorContextAlreadyInUse);
    GIVES(hipCtxGetApiVersion(second, &number), hipErrorNotSupported);
    GIVES(hipCtxGetFlags(&number), hipErrorNotSupported);
    GIVES(hipCtxGetCacheConfig(&cache), hipErrorNotSupported);
    GIVES(hipCtxSetCacheConfig(hipFuncCachePreferL1), hipErrorNotSupported);
    GIVES(hipCtxSetSharedMemConfig(banks), hipErrorNotSupported);
    GIVES(hipCtxSynchronize(), hipErrorNotSupported);
    CHECK(hipCtxDestroy(second));
    CHECK(hipDevicePrimaryCtxRelease(0));
    CHECK(hipDevicePrimaryCtxReset(0));
}

void on_both_devices() {
    int *data[2], salts[] = {1, 2};
    void* args[2][3];
    hipLaunchParams launches[2];
    hipFunctionLaunchParams by_handle[2];
    for (int device : {0, 1}) {
        hipFunction_t function;
        CHECK(hipSetDevice(device));
        CHECK(hipGetFuncBySymbol(&function, (void*)mix));
        data[device] = upload(device);
        args[device][0] = args[device][1] = &data[device], args[device][2] = &salts[device];
        launches[device] = {(void*)mix, 1, N, args[device], 0, new_stream(0)};
        by_handle[device] = {function, 1, 1, 1, N, 1, 1, 0, launches[device].stream, args[device]};
    }
    CHECK(hipExtLaunchMultiKernelMultiDevice(launches, 2, 0));
    CHECK(hipLaunchCooperativeKernelMultiDevice(launches, 2, 0));
    CHECK(hipModuleLaunchCooperativeKernelMultiDevice(by_handle, 2, 0));
    show("first", data[0]);
    show("second", data[1]);

    hipStream_t stream = launches[1].stream;
    hipMemcpy3DPeerParms copy = {};
    copy.srcPtr = make_hipPitchedPtr(data[0], 16, 16, 4), copy.dstPtr = make_hipPitchedPtr(data[1], 16, 16, 4);
    copy.dstDevice = 1, copy.extent = make_hipExtent(8, 2, 2);
    CHECK(hipMemcpy3DPeer(&copy));
    copy.dstPos.x = 8;
    CHECK(hipMemcpy3DPeerAsync(&copy, stream));
    CHECK(hipMemcpyPeerAsync(data[1] + 40, 1, data[0], 0, 16, stream));
    CHECK(hipStreamSynchronize(stream));
    show("from the peer", data[1]);
}

int main() {
    versions_and_errors();
    descriptions();
    settings();
    on_both_devices();
    contexts();
    CHECK(hipSetDevice(0));
    CHECK(hipDeviceReset());
    expect_device(0);
}
