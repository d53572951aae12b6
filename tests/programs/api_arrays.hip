// Arrays of every kind, each copy to and from one, and what texture objects say of themselves.
// not on the cpu: textures, surfaces and arrays are not emulated
// not on: gfx90a gfx942
#include "common.h"

const hipChannelFormatDesc INTS = {32, 0, 0, 0, hipChannelFormatKindSigned};
hipStream_t stream;

__global__ void sample(int* out, hipTextureObject_t in) { out[threadIdx.x] = tex2D<int>(in, threadIdx.x % 8, threadIdx.x / 8); }

void show_square(const char* label, hipArray_t array) {
    int host[N];
    CHECK(hipMemcpy2DFromArray(host, 32, array, 0, 0, 32, 8, hipMemcpyDeviceToHost));
    print(label, host);
}

void rows(int* data) {
    int *pinned = pinned_ints(), host[N], whole[N];
    hipArray_t a, b;
    HIP_ARRAY_DESCRIPTOR row = {N, 0, HIP_AD_FORMAT_SIGNED_INT32, 1};
    fill(host, 2), fill(pinned, 3);
    CHECK(hipArrayCreate(&a, &row));
    CHECK(hipArrayCreate(&b, &row));
    CHECK(hipArrayGetDescriptor(&row, a));
    CHECK(hipMemcpyHtoA(a, 0, host, BYTES));
    CHECK(hipMemcpyDtoA(b, 0, data, BYTES));
    CHECK(hipMemcpyHtoAAsync(a, 16, pinned, 32, stream));
    CHECK(hipMemcpyToArray(a, 64, 0, host + 40, 16, hipMemcpyHostToDevice));
    CHECK(hipMemcpyAtoA(b, 8, a, 0, 128));
    CHECK(hipMemcpyAtoD(data, b, 4, 200));
    CHECK(hipMemcpyAtoH(host, b, 8, 100));
    // Of less than a row, HIP copies nothing.
    CHECK(hipMemcpyFromArray(whole, a, 0, 0, BYTES, hipMemcpyDeviceToHost));
    CHECK(hipMemcpyAtoHAsync(pinned, b, 0, BYTES, stream));
    CHECK(hipStreamSynchronize(stream));
    show("device", data), print("pageable", host), print("whole", whole), print("pinned", pinned);
    CHECK(hipArrayDestroy(a));
    CHECK(hipArrayDestroy(b));
}

hipArray_t squares() {
    int *pinned = pinned_ints(), host[N];
    hipArray_t a, b;
    hipChannelFormatDesc format;
    hipExtent extent;
    unsigned flags;
    fill(host, 4), fill(pinned, 5);
    CHECK(hipMallocArray(&a, &INTS, 8, 8));
    CHECK(hipMallocArray(&b, &INTS, 8, 8));
    CHECK(hipArrayGetInfo(&format, &extent, &flags, a));
    CHECK(hipGetChannelDesc(&format, a));
    CHECK(hipMemcpy2DToArray(a, 0, 0, host, 32, 32, 8, hipMemcpyHostToDevice));
    CHECK(hipMemcpy2DToArrayAsync(b, 0, 0, pinned, 32, 32, 8, hipMemcpyHostToDevice, stream));
    CHECK(hipMemcpy2DArrayToArray(a, 0, 0, b, 0, 0, 16, 3, hipMemcpyDeviceToDevice));
    CHECK(hipMemcpy2DFromArrayAsync(pinned, 64, a, 8, 1, 16, 4, hipMemcpyDeviceToHost, stream));
    CHECK(hipStreamSynchronize(stream));
    print("rows", pinned), show_square("square", a);
    CHECK(hipFreeArray(b));
    return a;
}

// Where an array takes part, widths count its elements.
void round_trip(hipArray_t cube, int seed) {
    int host[N];
    fill(host, seed);
    hipMemcpy3DParms up = {};
    up.srcPtr = make_hipPitchedPtr(host, 16, 4, 4), up.dstArray = cube;
    up.extent = make_hipExtent(4, 4, 4), up.kind = hipMemcpyHostToDevice;
    CHECK(hipMemcpy3D(&up));
    hipMemcpy3DParms down = {cube, {1, 1, 1}};
    down.dstPtr = up.srcPtr, down.dstPos = {4, 0, 1}, down.extent = make_hipExtent(2, 3, 2), down.kind = hipMemcpyDeviceToHost;
    CHECK(hipMemcpy3D(&down));
    print("cube", host);
}

void cubes() {
    hipArray_t cube;
    HIP_ARRAY3D_DESCRIPTOR shape = {4, 4, 4, HIP_AD_FORMAT_SIGNED_INT32, 1};
    CHECK(hipMalloc3DArray(&cube, &INTS, make_hipExtent(4, 4, 4), 0));
    round_trip(cube, 6);
    CHECK(hipArray3DCreate(&cube, &shape));
    CHECK(hipArray3DGetDescriptor(&shape, cube));
    round_trip(cube, 7);

    hipMipmappedArray_t levels = nullptr;
#if HIP_VERSION >= 71500000
    CHECK(hipMallocMipmappedArray(&levels, &INTS, make_hipExtent(4, 4, 4), 1));
    CHECK(hipGetMipmappedArrayLevel(&cube, levels, 0));
    round_trip(cube, 8);
    CHECK(hipFreeMipmappedArray(levels));
    CHECK(hipMipmappedArrayCreate(&levels, &shape, 1));
    CHECK(hipMipmappedArrayGetLevel(&cube, levels, 0));
    round_trip(cube, 9);
    CHECK(hipMipmappedArrayDestroy(levels));
#else
    // HIP 7.2 has no mipmaps on Linux.
    GIVES(hipMallocMipmappedArray(&levels, &INTS, make_hipExtent(4, 4, 4), 1), hipErrorNotSupported);
    GIVES(hipMipmappedArrayCreate(&levels, &shape, 1), hipErrorNotSupported);
    EXPECT(hipGetMipmappedArrayLevel(&cube, levels, 0) && hipMipmappedArrayGetLevel(&cube, levels, 0));
    EXPECT(hipFreeMipmappedArray(levels) && hipMipmappedArrayDestroy(levels));
#endif
}

void objects(hipArray_t square, int* data) {
    hipTextureObject_t texture;
    HIP_RESOURCE_DESC resource = {HIP_RESOURCE_TYPE_ARRAY, {{square}}};
    HIP_TEXTURE_DESC sampling = {};
    HIP_RESOURCE_VIEW_DESC view = {HIP_RES_VIEW_FORMAT_SINT_1X32, 8, 8};
    hipResourceDesc runtime_resource;
    hipTextureDesc runtime_sampling;
    hipResourceViewDesc runtime_view;
    sampling.flags = HIP_TRSF_READ_AS_INTEGER;
    CHECK(hipTexObjectCreate(&texture, &resource, &sampling, &view));
    CHECK(hipTexObjectGetResourceDesc(&resource, texture));
    CHECK(hipTexObjectGetTextureDesc(&sampling, texture));
    CHECK(hipTexObjectGetResourceViewDesc(&view, texture));
    CHECK(hipGetTextureObjectResourceDesc(&runtime_resource, texture));
    CHECK(hipGetTextureObjectTextureDesc(&runtime_sampling, texture));
    CHECK(hipGetTextureObjectResourceViewDesc(&runtime_view, texture));
    sample<<<1, N>>>(data, texture);
    show("sampled", data);
    CHECK(hipTexObjectDestroy(texture));
}

int main() {
    stream = new_stream(0);
    int* data = upload(1);
    rows(data);
    objects(squares(), data);
    cubes();
}
