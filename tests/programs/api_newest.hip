// What HIP has gained since 7.2. On an older HIP only the first lines run.
// module: -DSALT=2
#include "common.h"

#if HIP_VERSION >= 71500000
#include <hip/amd_detail/hip_profiler_ext.h>

void contexts(int* data) {
    hipDevResource all, parts[2], rest, asked[2];
    unsigned count = 2;
    CHECK(hipDeviceGetDevResource(0, &all, hipDevResourceTypeSm));
    hipDevSmResourceGroupParams group{2};
    CHECK(hipDevSmResourceSplit(parts, 1, &all, &rest, 0, &group));
    CHECK(hipDevSmResourceSplitByCount(parts, &count, &all, &rest, 0, 2));

    hipDevResourceDesc_t description;
    hipExecutionCtx_t context, primary;
    hipStream_t streams[2];
    unsigned long long id;
    int device;
    CHECK(hipDevResourceGenerateDesc(&description, parts, count));
    CHECK(hipGreenCtxCreate(&context, description, 0, 0));
    CHECK(hipDeviceGetExecutionCtx(&primary, 0));
    CHECK(hipExecutionCtxGetDevResource(context, asked, hipDevResourceTypeSm));
    CHECK(hipExecutionCtxGetDevice(&device, primary));
    CHECK(hipExecutionCtxGetId(context, &id));
    for (auto& stream : streams) CHECK(hipExecutionCtxStreamCreate(&stream, context, hipStreamNonBlocking, 0));
    CHECK(hipStreamGetDevResource(streams[0], asked, hipDevResourceTypeSm));

    // Only the context's own waits order this work, and say when the pinned memory holds results.
    int *other = upload(2), *pinned = pinned_ints();
    hipStream_t outside = new_stream();
    hipEvent_t before = new_event(), after = new_event();
    mix<<<1, N, 0, outside>>>(data, data, 1);
    CHECK(hipEventRecord(before, outside));
    CHECK(hipExecutionCtxWaitEvent(context, before));
    mix<<<1, N, 0, streams[0]>>>(other, data, 2);
    CHECK(hipMemcpyAsync(pinned, data, BYTES, hipMemcpyDeviceToHost, streams[1]));
    CHECK(hipExecutionCtxRecordEvent(context, after));
    CHECK(hipStreamWaitEvent(outside, after));
    mix<<<1, N, 0, outside>>>(data, other, 3);
    CHECK(hipStreamSynchronize(outside));
    print("after an event", pinned);
    CHECK(hipMemcpyAsync(pinned, data, BYTES, hipMemcpyDeviceToHost, streams[1]));
    CHECK(hipExecutionCtxSynchronize(context));
    print("after a wait", pinned);
    CHECK(hipExecutionCtxDestroy(context));
    GIVES(hipMemsetAsync(data, 0, 4, streams[0]), hipErrorStreamDetached);
    GIVES(hipGetLastError(), hipErrorStreamDetached);
}

void clusters(int* data) {
    int salt = 4, answer;
    void* args[] = {&data, &data, &salt};
    hipLaunchAttribute attribute{hipLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {1, 1, 1};
    hipLaunchConfig_t config{dim3(1), dim3(N), 0, nullptr, &attribute, 1};
    CHECK(hipLaunchKernelExC(&config, (void*)mix, args));
    puts(hipGetErrorName(hipOccupancyMaxPotentialClusterSize(&answer, (void*)mix, &config)));
    puts(hipGetErrorName(hipOccupancyMaxActiveClusters(&answer, (void*)mix, &config)));
    show("cluster", data);
}

void kernels(int* data, const char* path) {
    hipLibrary_t library;
    hipKernel_t kernel;
    hipFunction_t function;
    size_t offset, size;
    int threads;
    char small = 5;
    double large = 6;
    void *args[] = {&data, &small, &large}, *variable;
    CHECK(hipLibraryLoadFromFile(&library, path, nullptr, nullptr, 0, nullptr, nullptr, 0));
    CHECK(hipLibraryGetKernel(&kernel, library, "blend"));
    CHECK(hipKernelGetParamInfo(kernel, 1, &offset, &size));
    CHECK(hipKernelGetAttribute(&threads, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel, 0));
    CHECK(hipKernelSetAttribute(HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1024, kernel, 0));
    CHECK(hipKernelGetFunction(&function, kernel));
    CHECK(hipModuleLaunchKernel(function, 1, 1, 1, N, 1, 1, 0, nullptr, args, nullptr));
    GIVES(hipLibraryGetManaged(&variable, &size, library, "absent"), hipErrorNotFound);
    CHECK(hipLibraryGetGlobal(&variable, &size, library, "bias"));
    CHECK(hipMemcpy(variable, data, sizeof(int), hipMemcpyDeviceToDevice));
    CHECK(hipMemcpy(data + 1, variable, sizeof(int), hipMemcpyDeviceToDevice));
    show("library", data);
}

void memory(int* data) {
    hipStream_t stream = new_stream();
    hipMemLocation here{hipMemLocationTypeDevice, 0};
    hipMemPool_t pool;
    CHECK(hipMemGetMemPool(&pool, &here, hipMemAllocationTypePinned));
    CHECK(hipMemSetMemPool(&here, hipMemAllocationTypePinned, pool));

    // These need page migration, which not every machine has.
    void* managed;
    size_t size = BYTES, first = 0;
    CHECK(hipMallocManaged(&managed, BYTES));
    puts(hipGetErrorName(hipMemPrefetchBatchAsync(&managed, &size, 1, &here, &first, 1, 0, stream)));
    puts(hipGetErrorName(hipMemDiscardBatchAsync(&managed, &size, 1, 0, stream)));
    puts(hipGetErrorName(hipDrvMemDiscardBatchAsync(&managed, &size, 1, 0, stream)));
    puts(hipGetErrorName(hipMemDiscardAndPrefetchBatchAsync(&managed, &size, 1, &here, &first, 1, 0, stream)));
    puts(hipGetErrorName(hipDrvMemDiscardAndPrefetchBatchAsync(&managed, &size, 1, &here, &first, 1, 0, stream)));

    int* pinned = pinned_ints();
    fill(pinned, 3);
    void *dsts[] = {data, pinned + 8}, *srcs[] = {pinned, data + 16};
    size_t sizes[] = {32, 32}, firsts[] = {0, 1};
    hipMemcpyAttributes attributes[2] = {{hipMemcpySrcAccessOrderStream}, {hipMemcpySrcAccessOrderStream}};
    attributes[1].flags = hipMemcpyFlagExtPreferCE;
    CHECK(hipMemcpyBatchAsync(dsts, srcs, sizes, 2, attributes, firsts, 2, nullptr, stream));
    CHECK(hipStreamSynchronize(stream));
    pinned[0] = 40;
    CHECK(hipStreamWriteValue32(stream, pinned, 2, hipExtStreamWriteValueIncrement));
    CHECK(hipStreamSynchronize(stream));
    print("batch", pinned), show("batch", data);

    hipMipmappedArray_t array;
    hipArrayMemoryRequirements needs;
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    CHECK(hipMallocMipmappedArray(&array, &format, make_hipExtent(8, 8, 0), 1));
    CHECK(hipMipmappedArrayGetMemoryRequirements(&needs, array, 0));
}

void tools() {
    uint64_t record;
    size_t chunks, chunk_size, total;
    const hipApiRecordExt* const* records;
    void* function;
    CHECK(hipExtSetLoggingParams(0, 0, 0));
    CHECK(hipExtEnableLogging());
    CHECK(hipExtDisableLogging());
    CHECK(hipProfilerEnableExt(&record, 0));
    CHECK(hipProfilerDisableExt(&record));
    CHECK(hipProfilerGetRecordsExt(&records, &chunks, &chunk_size, &total));
    GIVES(hipProfilerRegisterChunkCallbackExt(nullptr, nullptr), hipErrorInvalidValue);
    CHECK(hipGetProcAddress_spt("hipMemcpy", &function, HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR, 0, nullptr));
}
#endif

int main(int, [[maybe_unused]] char** argv) {
    int* data = upload(1);
    mix<<<1, N>>>(data, data, 1);
    show("data", data);
#if HIP_VERSION >= 71500000
    contexts(data);
    clusters(data);
    kernels(data, argv[1]);
    memory(data);
    tools();
#endif
}
