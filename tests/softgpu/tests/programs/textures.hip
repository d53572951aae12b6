// Arrays, textures and surfaces. Texel (x, y, z) holds x + 100y + 10000z, so linear filtering gives that formula too.
#include "check.h"

constexpr int WIDTH = 10, HEIGHT = 6, DEPTH = 3;

static std::vector<float> ramp(int height, int depth) {
    std::vector<float> texels;
    for (int i = 0; i < WIDTH * height * depth; i++)
        texels.push_back(i % WIDTH + 100 * (i / WIDTH % height) + 10000 * (i / WIDTH / height));
    return texels;
}

static hipResourceDesc array_of(hipExtent extent, unsigned flags) {
    hipResourceDesc resource{hipResourceTypeArray};
    hipChannelFormatDesc format = hipCreateChannelDesc<float>();
    OK(hipMalloc3DArray(&resource.res.array.array, &format, extent, flags));
    size_t height = std::max<size_t>(extent.height, 1), depth = std::max<size_t>(extent.depth, 1);
    std::vector<float> texels = ramp(height, depth);
    hipMemcpy3DParms copy{};
    copy.srcPtr = make_hipPitchedPtr(texels.data(), WIDTH * sizeof(float), WIDTH, height);
    copy.dstArray = resource.res.array.array;
    copy.extent = {WIDTH, height, depth};
    copy.kind = hipMemcpyHostToDevice;
    OK(hipMemcpy3D(&copy));
    return resource;
}

static hipResourceDesc plane() { return array_of({WIDTH, HEIGHT, 0}, hipArraySurfaceLoadStore); }

static hipTextureObject_t texture_of(hipResourceDesc resource, hipTextureDesc modes = {}) {
    hipTextureObject_t texture;
    OK(hipCreateTextureObject(&texture, &resource, &modes, nullptr));
    return texture;
}

static hipTextureDesc addressed(hipTextureAddressMode mode, bool normalized, hipTextureFilterMode filter = {}) {
    hipTextureDesc modes{{mode, mode, mode}, filter};
    modes.normalizedCoords = normalized;
    return modes;
}

template <class F> __global__ void evaluate(F function, float *result) { *result = function(); }

template <class F> float on_gpu(F function) {
    float *result = pinned<float>(1);
    evaluate<<<1, 1>>>(function, result);
    finish();
    return *result;
}

#define FETCHED(...) on_gpu([=] __device__ { return __VA_ARGS__; })

CASE(array_copies) {
    hipArray_t array = plane().res.array.array;
    std::vector<float> corner(6);
    OK(hipMemcpy2DFromArray(corner.data(), 12, array, 7 * sizeof(float), 4, 12, 2, hipMemcpyDeviceToHost));
    EXPECT(corner == std::vector<float>{407, 408, 409, 507, 508, 509});
    OK(hipFreeArray(array));
}

CASE(addressing_modes) {
    auto clamped = texture_of(plane(), addressed(hipAddressModeClamp, false));
    auto bordered = texture_of(plane(), addressed(hipAddressModeBorder, false));
    auto wrapped = texture_of(plane(), addressed(hipAddressModeWrap, true));
    auto mirrored = texture_of(plane(), addressed(hipAddressModeMirror, true));
    EXPECT(FETCHED(tex2D<float>(clamped, 3.9f, 2.1f)) == 203);
    EXPECT(FETCHED(tex2D<float>(clamped, -4.f, 60.f)) == 500);
    EXPECT(FETCHED(tex2D<float>(bordered, 9.5f, 1.f)) == 109);
    EXPECT(FETCHED(tex2D<float>(bordered, 10.f, 1.f)) == 0);
    EXPECT(FETCHED(tex2D<float>(wrapped, 1.75f, -0.1f)) == 507);
    EXPECT(FETCHED(tex2D<float>(mirrored, 1.25f, -0.25f)) == 107);
    OK(hipDestroyTextureObject(mirrored));
}

CASE(linear_filtering) {
    constexpr int RED = 1; // as HIP counts components
    hipTextureDesc linear = addressed(hipAddressModeClamp, false, hipFilterModeLinear);
    auto line = texture_of(array_of({WIDTH, 0, 0}, 0), linear), flat = texture_of(plane(), linear);
    auto solid = texture_of(array_of({WIDTH, HEIGHT, DEPTH}, 0), linear);
    EXPECT(FETCHED(tex1D<float>(line, 4.75f)) == 4.25f);
    EXPECT(FETCHED(tex2D<float>(flat, 2.75f, 2.f)) == 152.25f);
    EXPECT(FETCHED(tex2DLod<float>(flat, 2.75f, 2.f, 0)) == 152.25f);
    EXPECT(FETCHED(tex2DGrad<float>(flat, 2.75f, 2.f, {1, 0}, {0, 1})) == 152.25f);
    EXPECT(FETCHED(tex3D<float>(solid, 2.75f, 2.f, 1.75f)) == 12652.25f);
    EXPECT(FETCHED(tex2Dgather<float4>(flat, 3.f, 2.f, RED).x) == 202);
    EXPECT(FETCHED(tex2Dgather<float4>(flat, 3.f, 2.f, RED).z) == 103);
}

CASE(layers) {
    auto planes = texture_of(array_of({WIDTH, HEIGHT, DEPTH}, hipArrayLayered));
    auto lines = texture_of(array_of({WIDTH, 0, DEPTH}, hipArrayLayered));
    EXPECT(FETCHED(tex2DLayered<float>(planes, 1.f, 5.f, 2)) == 20501);
    EXPECT(FETCHED(tex1DLayered<float>(lines, 7.f, 1)) == 10007);
}

template <class T> static hipResourceDesc linear_memory(std::vector<T> texels) {
    hipResourceDesc resource{hipResourceTypeLinear};
    resource.res.linear = {upload(texels), hipCreateChannelDesc<T>(), texels.size() * sizeof(T)};
    return resource;
}

CASE(formats_in_linear_memory) {
    hipTextureDesc as_fraction{};
    as_fraction.readMode = hipReadModeNormalizedFloat;
    auto shorts = texture_of(linear_memory<short2>({{1, 2}, {3, -4}}));
    auto fractions = texture_of(linear_memory<uchar4>({{0, 0, 0, 0}, {0, 0, 51, 255}}), as_fraction);
    EXPECT(FETCHED(tex1Dfetch<short2>(shorts, 1).y) == -4);
    EXPECT(FETCHED(tex1Dfetch<short2>(shorts, 2).y) == 0);
    EXPECT(FETCHED(tex1Dfetch<float4>(fractions, 1).z) == 0.2f);
}

CASE(pitched_memory) {
    hipResourceDesc resource{hipResourceTypePitch2D};
    auto &rows = resource.res.pitch2D;
    rows = {nullptr, hipCreateChannelDesc<float>(), WIDTH, HEIGHT};
    OK(hipMallocPitch(&rows.devPtr, &rows.pitchInBytes, WIDTH * sizeof(float), HEIGHT));
    OK(hipMemcpy2D(rows.devPtr, rows.pitchInBytes, ramp(HEIGHT, 1).data(), 40, 40, HEIGHT, hipMemcpyHostToDevice));
    auto texture = texture_of(resource);
    EXPECT(FETCHED(tex2D<float>(texture, 8.f, 4.f)) == 408);
}

__global__ void negate(hipSurfaceObject_t surface) {
    float value;
    surf2Dread(&value, surface, threadIdx.x * sizeof(float), threadIdx.y);
    surf2Dwrite(-value, surface, threadIdx.x * sizeof(float), threadIdx.y);
}

CASE(surfaces) {
    hipResourceDesc resource = plane();
    hipSurfaceObject_t surface;
    OK(hipCreateSurfaceObject(&surface, &resource));
    negate<<<1, dim3(WIDTH + 1, HEIGHT + 1)>>>(surface);
    std::vector<float> texels(WIDTH * HEIGHT), before = ramp(HEIGHT, 1);
    OK(hipMemcpy2DFromArray(texels.data(), 40, resource.res.array.array, 0, 0, 40, HEIGHT, hipMemcpyDeviceToHost));
    for (size_t i = 0; i < texels.size(); i++) EXPECT(texels[i] == -before[i]);
}
