// HIP knows a texture reference by its address, and both HIP and the program write to it.
// module of: library
// not on the cpu: textures, surfaces and arrays are not emulated
// not on: gfx90a gfx942
#include "common.h"

const hipChannelFormatDesc INTS = {32, 0, 0, 0, hipChannelFormatKindSigned};
constexpr size_t PITCH = 256;

texture<int, 1> own_row;
texture<int, 2> own_square;

__global__ void from_own_row(int* out) { out[threadIdx.x] = tex1Dfetch(own_row, threadIdx.x) + 1; }

// It reads past the edge, where the address mode decides.
__global__ void from_own_square(int* out) { out[threadIdx.x] = tex2D(own_square, threadIdx.x / 8 + 2, threadIdx.x % 8); }

void registered(int* out, int* linear, int* pitched, hipArray_t array) {
    const textureReference* found;
    size_t offset;
    CHECK(hipGetTextureReference(&found, &own_row));
    CHECK(hipBindTexture(&offset, found, linear, &INTS, BYTES));
    CHECK(hipGetTextureAlignmentOffset(&offset, found));
    from_own_row<<<1, N>>>(out);
    show("row", out);
    CHECK(hipUnbindTexture(found));

    own_square.addressMode[0] = hipAddressModeBorder;
    CHECK(hipBindTextureToArray(&own_square, array, &INTS));
    from_own_square<<<1, N>>>(out);
    show("array", out);
    own_square.addressMode[0] = hipAddressModeClamp;
    CHECK(hipBindTexture2D(&offset, &own_square, pitched, &INTS, 8, 8, PITCH));
    from_own_square<<<1, N>>>(out);
    show("pitched", out);
    GIVES(hipBindTextureToMipmappedArray(&own_square, nullptr, &INTS), hipErrorInvalidValue);
}

void settings(textureReference* reference) {
    hipTextureAddressMode edge;
    hipTextureFilterMode filter;
    hipArray_Format format;
    unsigned flags;
    int number;
    float low, high, border[4] = {};
    CHECK(hipTexRefSetFormat(reference, HIP_AD_FORMAT_SIGNED_INT32, 1));
    CHECK(hipTexRefSetFlags(reference, HIP_TRSF_READ_AS_INTEGER));
    CHECK(hipTexRefSetAddressMode(reference, 0, hipAddressModeClamp));
    CHECK(hipTexRefSetFilterMode(reference, hipFilterModePoint));
    CHECK(hipTexRefSetMaxAnisotropy(reference, 0));
    CHECK(hipTexRefSetMipmapFilterMode(reference, hipFilterModePoint));
    CHECK(hipTexRefSetMipmapLevelBias(reference, 0));
    CHECK(hipTexRefSetMipmapLevelClamp(reference, 0, 0));
    CHECK(hipTexRefSetBorderColor(reference, border));
    CHECK(hipTexRefGetBorderColor(border, reference));
    CHECK(hipTexRefGetFormat(&format, &number, reference));
    CHECK(hipTexRefGetFlags(&flags, reference));
    CHECK(hipTexRefGetAddressMode(&edge, reference, 0));
    CHECK(hipTexRefGetFilterMode(&filter, reference));
    CHECK(hipTexRefGetMaxAnisotropy(&number, reference));
    // These give their answers and fail all the same.
    GIVES(hipTexRefGetMipmapFilterMode(&filter, reference), hipErrorInvalidValue);
    GIVES(hipTexRefGetMipmapLevelBias(&low, reference), hipErrorInvalidValue);
    GIVES(hipTexRefGetMipmapLevelClamp(&low, &high, reference), hipErrorInvalidValue);
}

void of_a_module(const char* path, int* out, int* linear, int* pitched, hipArray_t array) {
    hipModule_t module;
    textureReference *row, *square;
    size_t offset;
    void* bound;
    CHECK(hipModuleLoad(&module, path));
    CHECK(hipModuleGetTexRef(&row, module, "row"));
    CHECK(hipModuleGetTexRef(&square, module, "square"));
    settings(row), settings(square);
    auto run = [&](const char* name) {
        hipFunction_t kernel;
        void* args[] = {&out};
        CHECK(hipModuleGetFunction(&kernel, module, name));
        CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, N, 1, 1, 0, nullptr, args, nullptr));
        show(name, out);
    };
    CHECK(hipTexRefSetAddress(&offset, row, linear, BYTES));
    CHECK(hipTexRefGetAddress(&bound, row));
    run("from_row");
    CHECK(hipTexRefSetArray(square, array, HIP_TRSA_OVERRIDE_FORMAT));
    CHECK(hipTexRefGetArray(&array, square));
    run("from_square");
    HIP_ARRAY_DESCRIPTOR shape = {8, 8, HIP_AD_FORMAT_SIGNED_INT32, 1};
    CHECK(hipTexRefSetAddress2D(square, &shape, pitched, PITCH));
    run("from_square");
    hipMipmappedArray_t levels;
    GIVES(hipTexRefGetMipMappedArray(&levels, square), hipErrorInvalidValue);
    GIVES(hipTexRefSetMipmappedArray(square, nullptr, HIP_TRSA_OVERRIDE_FORMAT), hipErrorInvalidValue);
    CHECK(hipModuleUnload(module));
}

int main(int, char** argv) {
    int *linear = upload(1), *out = device_ints(), *pitched = device_ints(2 * PITCH), host[N];
    hipArray_t array;
    fill(host, 2);
    CHECK(hipMallocArray(&array, &INTS, 8, 8));
    CHECK(hipMemcpy2DToArray(array, 0, 0, host, 32, 32, 8, hipMemcpyHostToDevice));
    fill(host, 3);
    CHECK(hipMemcpy2D(pitched, PITCH, host, 32, 32, 8, hipMemcpyHostToDevice));
    registered(out, linear, pitched, array);
    of_a_module(argv[1], out, linear, pitched, array);
}
