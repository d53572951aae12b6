// An array is sampled through a texture object, and written through a surface object.
// not on the cpu: textures, surfaces and arrays are not emulated
// not on: gfx90a gfx942
#include "common.h"

__global__ void transpose(hipSurfaceObject_t out, hipTextureObject_t in) {
    int x = threadIdx.x % 8, y = threadIdx.x / 8;
    surf2Dwrite(tex2D<int>(in, x, y) + 1, out, y * sizeof(int), x);
}

int main() {
    int host[N];
    fill(host, 1);
    hipChannelFormatDesc format = hipCreateChannelDesc<int>();
    hipResourceDesc in = {hipResourceTypeArray}, out = in;
    CHECK(hipMallocArray(&in.res.array.array, &format, 8, 8));
    CHECK(hipMallocArray(&out.res.array.array, &format, 8, 8, hipArraySurfaceLoadStore));
    CHECK(hipMemcpy2DToArray(in.res.array.array, 0, 0, host, 32, 32, 8, hipMemcpyHostToDevice));
    hipTextureDesc sampling = {};
    hipTextureObject_t texture;
    hipSurfaceObject_t surface;
    CHECK(hipCreateTextureObject(&texture, &in, &sampling, nullptr));
    CHECK(hipCreateSurfaceObject(&surface, &out));
    transpose<<<1, N>>>(surface, texture);
    // With an array, the width counts elements.
    hipMemcpy3DParms copy = {out.res.array.array};
    copy.dstPtr = make_hipPitchedPtr(host, 32, 8, 8), copy.extent = make_hipExtent(8, 8, 1), copy.kind = hipMemcpyDeviceToHost;
    CHECK(hipMemcpy3D(&copy));
    print("transposed", host);
    CHECK(hipDestroyTextureObject(texture));
    CHECK(hipDestroySurfaceObject(surface));
}
